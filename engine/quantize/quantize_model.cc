#include "engine/quantize/quantize_model.h"

#include <algorithm>

#include "engine/checkpoint/weights_names.h"
#include "engine/quantize/output/folder/staged_folder.h"
#include "engine/quantize/pipeline/calibrated_layers.h"
#include "engine/quantize/pipeline/host_weights.h"
#include "engine/quantize/verify/verification.h"
#include "engine/weights/expert_encoding.h"

namespace spillway {
namespace {

class QuantizeJob {
 public:
  QuantizeJob(const StoredCheckpoint& source, Device& device, const QuantizeOptions& options,
              const QuantizeWatcher& watcher)
      : source_(source),
        spec_(source.architecture.spec),
        parts_(ClassifySource(source)),
        device_(device),
        options_(options),
        watcher_(watcher) {}

  absl::StatusOr<QuantizeReport> Run(const SourceFolders& folders, const TokenWindows& windows) {
    SPILLWAY_ASSIGN_OR_RETURN(plan_, PlanQuantizing(parts_, SourceType(), options_));
    SPILLWAY_RETURN_IF_ERROR(WithRemedy(CheckDeviceQuantizes(device_, plan_.format)));
    std::vector sources = {folders.model};
    if (!folders.base.empty()) sources.push_back(folders.base);
    SPILLWAY_ASSIGN_OR_RETURN(const auto staged,
                              StagedFolder::Create(options_.target, plan_.bytes, sources));
    for (const std::string& warning : plan_.warnings) Warn(warning);
    SPILLWAY_ASSIGN_OR_RETURN(pool_, ThreadPool::Start(options_.threads));
    SPILLWAY_ASSIGN_OR_RETURN(const auto results_pool, ThreadPool::Start(options_.threads));

    CheckpointWriter writer(staged->path(), plan_.format, options_.shard_bytes);
    ResultWriter results(source_, plan_, writer, *results_pool);
    SPILLWAY_RETURN_IF_ERROR(WithRemedy(WriteMatrices(windows, results)));
    SPILLWAY_RETURN_IF_ERROR(WriteOtherTensors(results));
    for (const std::string& module : parts_.dense_modules) writer.NoteDense(module);
    SPILLWAY_ASSIGN_OR_RETURN(report_.written_bytes, writer.Finish(folders));
    SPILLWAY_RETURN_IF_ERROR(WithRemedy(Verify(staged->path(), results.manifest())));
    SPILLWAY_RETURN_IF_ERROR(CheckUnchanged(source_.files));
    SPILLWAY_RETURN_IF_ERROR(staged->Commit());

    report_.format = plan_.format;
    report_.roles = results.roles();
    report_.source_bytes = parts_.bytes;
    return report_;
  }

 private:
  [[nodiscard]] DType SourceType() const {
    if (parts_.quantized_embedding) return DType::kF32;  // as it is decoded
    return source_.tensors.at(source_.model.embedding.module + ".weight").FloatType().value();
  }

  [[nodiscard]] absl::Status WithRemedy(const absl::Status& status) const {
    if (!absl::IsResourceExhausted(status)) return status;
    const DeviceInfo& info = device_.info();
    return absl::ResourceExhaustedError(
        fmt::format("{} has too little memory for a layer; close other programs{}", info.name,
                    info.is_gpu() ? ", or use --device cpu" : ""));
  }

  void Warn(const std::string& warning) const {
    if (watcher_.warn) watcher_.warn(warning);
  }

  [[nodiscard]] StageProgress StartStage(std::string_view name) const {
    return {watcher_, name, plan_.layer_weights, static_cast<int>(spec_.layers.size())};
  }

  absl::Status WriteMatrices(const TokenWindows& windows, ResultWriter& results) {
    StageProgress progress = StartStage("Quantizing");
    MatrixQuantizer quantizer = {device_, plan_, *pool_, results, progress};
    Calibration calibration(spec_, device_, *pool_, progress);
    CalibratedLayers calibrated(spec_, calibration, quantizer);
    const bool calibrates = NeedsCalibration(options_.method);
    if (calibrates) SPILLWAY_RETURN_IF_ERROR(calibration.Embed(source_.model, windows));

    absl::Status status;
    const auto quantize_alone = [&](StoredLinear linear) {
      if (status.ok()) status = quantizer.Quantize(std::array{&linear}, nullptr);
    };
    for (int index = 0; index < std::ssize(parts_.layers) && status.ok(); ++index) {
      const StoredLayer& layer = parts_.layers[index];
      progress.StartLayer(index);
      report_.experts += static_cast<int>(layer.experts.size());
      if (calibrates) {
        status = calibrated.Quantize(index, layer);
      } else {
        ForEachLinear(layer, quantize_alone);
      }
    }
    if (parts_.quantized_head) quantize_alone(*parts_.quantized_head);
    SPILLWAY_RETURN_IF_ERROR(status);
    report_.rounded_experts = calibrated.rounded_experts();
    report_.damped_hessians = quantizer.damped_hessians;
    return progress.Report();
  }

  absl::Status WriteOtherTensors(ResultWriter& results) const {
    const std::string& activation = source_.architecture.names.scaled_activation;
    if (plan_.format.layout == OutputLayout::kAwqGemm && !activation.empty()) {
      const Tensor ones = TensorOf(std::vector<float>(spec_.ffn_size, 1), {spec_.ffn_size},
                                   plan_.format.model_type);
      for (const StoredLayer& layer : parts_.layers) {
        SPILLWAY_RETURN_IF_ERROR(results.AddTensor(layer.prefix + activation + ".scales", ones));
      }
    }
    if (const std::optional<StoredMatrix>& stored = parts_.quantized_embedding) {
      SPILLWAY_ASSIGN_OR_RETURN(const DenseMatrix table, ReadDense(*stored, *pool_));
      SPILLWAY_RETURN_IF_ERROR(
          results.AddTensor(stored->module + ".weight",
                            TensorOf(table, /*transposed=*/false, plan_.format.model_type)));
    }
    for (const auto& [name, tensor] : parts_.copied) {
      SPILLWAY_RETURN_IF_ERROR(results.AddTensor(name, tensor));
    }
    return results.Wait();
  }

  absl::Status Verify(const std::filesystem::path& folder, const Manifest& manifest) {
    const absl::StatusOr<OpenedModel> written = OpenModel(folder, folder / kUnverifiedFolder);
    if (!written.ok()) {
      return absl::DataLossError("the result does not load, and was not saved: " +
                                 MessageOf(written.status()));
    }
    if (auto warning = WarnOfWidenedExperts(written->stored->model, spec_)) {
      Warn("when the result is served, " + *warning);
    }
    StageProgress progress = StartStage("Verifying");
    SPILLWAY_RETURN_IF_ERROR(VerifyWritten(*written->stored, manifest, device_, *pool_, progress));
    if (watcher_.check_folder) SPILLWAY_RETURN_IF_ERROR(watcher_.check_folder(folder));
    if (parts_.quantized_head) progress.Count(parts_.quantized_head->matrix);
    return progress.Report();
  }

  const StoredCheckpoint& source_;
  const ModelSpec& spec_;
  SourceParts parts_;
  Device& device_;
  const QuantizeOptions& options_;
  const QuantizeWatcher& watcher_;
  QuantizePlan plan_;
  std::unique_ptr<ThreadPool> pool_;
  QuantizeReport report_;
};

}  // namespace

absl::StatusOr<QuantizeReport> QuantizeModel(const OpenedModel& model, const SourceFolders& folders,
                                             const TokenWindows& calibration, Device& device,
                                             const QuantizeOptions& options,
                                             const QuantizeWatcher& watcher) {
  SPILLWAY_CHECK(!calibration.empty() || !NeedsCalibration(options.method));
  if (!model.dense && watcher.warn) {
    watcher.warn(
        fmt::format("the model is already quantized ({}), and errors add up; start from the dense "
                    "one if you can",
                    model.weights_format));
  }
  const char* fewer_tokens =
      NeedsCalibration(options.method) ? "calibrate on fewer tokens, or " : "";
  try {
    auto report = QuantizeJob(*model.stored, device, options, watcher).Run(folders, calibration);
    if (!report.ok()) SPILLWAY_RETURN_IF_ERROR(CheckUnchanged(model.stored->files));
    return report;
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        fmt::format("host memory ran out; {}close other programs", fewer_tokens));
  }
}

}  // namespace spillway
