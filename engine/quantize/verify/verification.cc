#include "engine/quantize/verify/verification.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "engine/quantize/methods/methods.h"
#include "engine/quantize/verify/probe.h"
#include "kernels/reference/reference_device.h"

namespace spillway {
namespace {

// A device may hold scales and offsets in bfloat16, and round inputs to 8 bits. Each costs under
// 1%.
constexpr double kMostDeviceError = 0.03;

absl::Status Mismatch(const std::string& name, std::string_view fault) {
  return absl::DataLossError(fmt::format(
      "the result failed its check, and was not saved: {} {}; check the disk and try again", name,
      fault));
}

absl::Status VerifyPacked(const StoredMatrix& stored, const Manifest::Packed& expected,
                          Device& device, ThreadPool& pool) {
  if (stored.format.bits != expected.bits || stored.format.axis != GroupAxis::kInputs) {
    return Mismatch(stored.module,
                    fmt::format("is {}, not {}-bit", stored.format.Description(), expected.bits));
  }
  SPILLWAY_ASSIGN_OR_RETURN(const Matrix matrix, stored.read());
  const std::vector<float> outputs = Probe(matrix, pool);
  if (DigestOf(outputs) != expected.probe_digest) {
    return Mismatch(stored.module, "reads back as other weights");
  }
  SPILLWAY_ASSIGN_OR_RETURN(const auto uploaded, device.Upload(matrix, {}));
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<float> served, ProbeOnDevice(*uploaded, device));
  const double error = RelativeError(served, outputs);
  if (error <= kMostDeviceError) return absl::OkStatus();
  return absl::DataLossError(
      fmt::format("the result failed its check, and was not saved: the outputs of {} on {} are off "
                  "by {:.1f}%; try another --method or --device",
                  stored.module, device.info().name, 100 * error));
}

class TestMatrix {
 public:
  explicit TestMatrix(const OutputFormat& format) : format_(format) {
    std::minstd_rand random(kTokens);
    std::normal_distribution<float> normal;
    constexpr size_t kWeights = size_t{kOutputs} * kWidth;
    const auto weights = AllocateShared<float>(kWeights);
    std::generate_n(weights.get(), kWeights, [&] { return 0.05F * normal(random); });
    source_ = {{kOutputs, kWidth, DType::kF32, weights}, {.group_size = 64}, RulesOf(format)};
    // Neighbouring inputs are alike, so that GPTQ has much to gain.
    for (float last = 0; float& input : inputs_) last = input = 0.95F * last + normal(random);
  }

  [[nodiscard]] absl::StatusOr<double> OutputErrorOn(Device& device) const {
    SPILLWAY_ASSIGN_OR_RETURN(const Quantized result, Quantize(device));
    return RelativeError(Outputs(result.matrix), Outputs(source_.matrix));
  }

 private:
  static constexpr int kOutputs = 32;
  static constexpr int kWidth = 192;  // more than one of the solver's blocks
  static constexpr int kTokens = 256;

  [[nodiscard]] absl::StatusOr<Quantized> Quantize(Device& device) const {
    if (format_.method == Method::kRtn) return QuantizeByRounding(device, source_);
    if (format_.method == Method::kHqq) return QuantizeByHqq(device, source_);
    SPILLWAY_ASSIGN_OR_RETURN(const Buffer inputs,
                              device.UploadBytes(inputs_.data(), inputs_.size() * sizeof(float)));
    SPILLWAY_ASSIGN_OR_RETURN(InputStatistics seen, InputStatistics::Create(device, kWidth));
    seen.Add({inputs.get(), DType::kF32, kWidth}, kTokens);
    if (format_.method == Method::kAwq) return QuantizeByAwq(device, source_, seen, /*clip=*/true);
    SPILLWAY_ASSIGN_OR_RETURN(GptqResult result, QuantizeByGptq(device, {&source_, 1}, seen,
                                                                {.act_order = format_.act_order}));
    return std::move(result.matrices[0]);
  }

  [[nodiscard]] std::vector<float> Outputs(const Matrix& matrix) const {
    std::vector<float> outputs;
    std::vector<float> row(kWidth);
    for (int output = 0; output < kOutputs; ++output) {
      DecodeRow(matrix, output, row.data());
      for (auto token = inputs_.begin(); token != inputs_.end(); token += kWidth) {
        outputs.push_back(std::inner_product(row.begin(), row.end(), token, 0.0F));
      }
    }
    return outputs;
  }

  const OutputFormat& format_;
  Unquantized source_;
  std::vector<float> inputs_ = std::vector<float>(size_t{kTokens} * kWidth);
};

}  // namespace

absl::Status VerifyWritten(const StoredCheckpoint& written, const Manifest& manifest,
                           Device& device, ThreadPool& pool, StageProgress& progress) {
  auto remaining = manifest.packed;
  absl::Status status;
  for (int index = 0; const StoredLayer& layer : written.model.layers) {
    progress.StartLayer(index++);
    ForEachLinear(layer, [&](const StoredLinear& linear) {
      if (!status.ok()) return;
      const StoredMatrix& matrix = linear.matrix;
      if (const auto expected = remaining.extract(matrix.module)) {
        status = VerifyPacked(matrix, expected.mapped(), device, pool);
      } else if (!manifest.tensors.contains(matrix.module + ".weight")) {
        status = Mismatch(matrix.module, "was never written");
      }
      progress.Count(matrix);
      status.Update(progress.Report());
    });
    SPILLWAY_RETURN_IF_ERROR(status);
  }
  if (!remaining.empty()) return Mismatch(remaining.begin()->first, "is no part of the model");
  for (const auto& [name, digest] : manifest.tensors) {
    const auto found = written.tensors.find(name);
    if (found == written.tensors.end()) return Mismatch(name, "is missing");
    if (DigestOf(found->second) != digest) return Mismatch(name, "reads back as other values");
  }
  return absl::OkStatus();
}

absl::Status CheckDeviceQuantizes(Device& device, const OutputFormat& format) {
  // Summing in another order rounds some weights the other way, which moves GPTQ's error a little.
  constexpr double kMaxErrorRatio = 1.25;
  const TestMatrix sample(format);
  SPILLWAY_ASSIGN_OR_RETURN(const double expected, sample.OutputErrorOn(*OpenReferenceDevice()));
  const absl::StatusOr<double> error = sample.OutputErrorOn(device);
  if (error.ok() && *error <= kMaxErrorRatio * expected) return absl::OkStatus();
  // The test matrix is finite, so an InvalidArgument about its numbers is a wrong result too.
  if (!error.ok() && !absl::IsInvalidArgument(error.status())) return error.status();
  return absl::InternalError(
      fmt::format("{} gets {} wrong on a test matrix, so nothing was written; use another --device",
                  device.info().name, NameOf(format.method)));
}

}  // namespace spillway
