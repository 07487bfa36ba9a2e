#include "server/cli/loading/load_model.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/sizes.h"
#include "base/ticker.h"
#include "engine/runtime/load_engine.h"
#include "server/cli/console.h"
#include "server/cli/loading/memory_estimate.h"
#include "server/cli/signals.h"
#include "server/service/telemetry/load_status.h"

namespace spillway {
namespace {

// Runs part of start-up on another thread. The rest polls failed(), so that it can stop early.
template <typename T>
class BackgroundTask {
 public:
  explicit BackgroundTask(std::function<absl::StatusOr<T>()> work)
      : result_(std::async(std::launch::async, [this, work = std::move(work)] {
          absl::StatusOr<T> result = work();
          failed_ = !result.ok();
          return result;
        })) {}

  [[nodiscard]] bool failed() const { return failed_; }
  absl::StatusOr<T> Finish() { return result_.get(); }

 private:
  std::atomic<bool> failed_ = false;
  std::future<absl::StatusOr<T>> result_;
};

// Logs how far a load has come every five seconds, so a quick load logs nothing. Any thread may
// count.
class LoadProgress {
 public:
  explicit LoadProgress(const ModelSpec& spec)
      : layers_(std::ssize(spec.layers)),
        experts_(std::ranges::count_if(spec.layers, &LayerSpec::has_experts) * spec.experts.count) {
  }

  void CountLayer() { Publish("layers", layers_read_++, layers_); }
  void CountExpert() { Publish("experts", experts_read_++, experts_); }

 private:
  static void Publish(std::string_view stage, uint64_t done, uint64_t total) {
    SetLoadStatus({.stage = stage, .done = std::min(done, total), .total = total});
  }

  void Report() const {
    const int64_t seconds = (std::chrono::steady_clock::now() - began_) / std::chrono::seconds(1);
    const int64_t layers = std::min(layers_read_.load(), layers_);
    const int64_t experts = std::min(experts_read_.load(), experts_);
    std::string message =
        fmt::format("loading for {} s: {} of {} layers", seconds, layers, layers_);
    LogFields fields = {{"layers", layers}, {"total_layers", layers_}};
    // Experts that are already in the expert file on disk are never read from the model.
    if (experts > 0) {
      message += fmt::format(", {} of {} experts", experts, experts_);
      fields.insert(fields.end(), {{"experts", experts}, {"total_experts", experts_}});
    }
    Log(LogLevel::kInfo, "loading", message, fields);
  }

  const int64_t layers_;
  const int64_t experts_;
  const std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  std::atomic<int64_t> layers_read_ = 0;
  std::atomic<int64_t> experts_read_ = 0;
  Ticker ticker_{std::chrono::seconds(5), [this] { Report(); }};
};

// Lets a load be cancelled between layers and between experts, and reports its progress.
class CancellableSource : public ModelSource {
 public:
  CancellableSource(const ModelSource& source, std::function<bool()> cancelled)
      : source_(source), cancelled_(std::move(cancelled)), progress_(source.spec()) {}

  [[nodiscard]] const ModelSpec& spec() const override { return source_.spec(); }
  [[nodiscard]] size_t EstimateBytes() const override { return source_.EstimateBytes(); }
  [[nodiscard]] absl::StatusOr<OuterWeights> ReadOuter() const override {
    return source_.ReadOuter();
  }
  [[nodiscard]] absl::StatusOr<LayerWeights> ReadLayer(int index) const override {
    SPILLWAY_RETURN_IF_ERROR(CheckNotCancelled());
    progress_.CountLayer();
    return source_.ReadLayer(index);
  }
  [[nodiscard]] ExpertEncoding EncodingOfExperts(int layer) const override {
    return source_.EncodingOfExperts(layer);
  }
  [[nodiscard]] absl::StatusOr<ExpertWeights> ReadExpert(int layer, int expert) const override {
    SPILLWAY_RETURN_IF_ERROR(CheckNotCancelled());
    progress_.CountExpert();
    return source_.ReadExpert(layer, expert);
  }
  [[nodiscard]] std::string Fingerprint() const override { return source_.Fingerprint(); }
  [[nodiscard]] WatchedFiles files() const override { return source_.files(); }

 private:
  [[nodiscard]] absl::Status CheckNotCancelled() const {
    if (cancelled_()) return absl::CancelledError("stopped while loading the model");
    return absl::OkStatus();
  }

  const ModelSource& source_;
  std::function<bool()> cancelled_;
  mutable LoadProgress progress_;
};

ExpertOptions CompleteExpertOptions(ExpertOptions options, std::string model_name, int threads) {
  options.threads = threads;
  options.model_name = std::move(model_name);
  options.tell_user = TellUser;
  options.file_folder = ExpertFolderOr(options.file_folder);
  return options;
}

std::string SummarizeExperts(const Engine& engine) {
  std::string description = engine.DescribeExperts();
  absl::StripTrailingAsciiWhitespace(&description);
  if (description.empty()) return "";
  return "Experts  " + absl::StrReplaceAll(description, {{"\n", "\n         "}}) + "\n";
}

std::string SummarizeLoad(const LoadedModel& loaded, const OpenedModel& opened,
                          const ModelFlags& flags) {
  const DeviceInfo& device = loaded.device->info();
  const MemoryUsage memory = loaded.engine->memory();
  const int context = loaded.engine->limits().max_context;
  const int full_context = opened.source->spec().max_context;
  std::string shortfall;
  if (context < full_context) {
    shortfall = fmt::format(" of the model's {}, limited by {}", full_context,
                            flags.max_context == context ? "--max-context" : "the memory budget");
  }
  return fmt::format(
      "Model    {}: {}\n"
      "Device   {}: {} of weights in a budget of {}\n"
      "{}"
      "Kernels  {}\n"
      "Context  {} tokens{}{}",
      loaded.served.name, opened.Description(), device.name, FormatBytes(memory.weights),
      FormatBytes(memory.budget), SummarizeExperts(*loaded.engine), device.kernels, context,
      shortfall, flags.kv_format == KvFormat::kInt8 ? ", in an 8-bit cache" : "");
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> PutOnDevice(const ModelToLoad& model, Device& device,
                                                    int max_sequences,
                                                    std::function<bool()> cancelled) {
  const auto& [flags, paths, stored, opened] = model;
  const DeviceInfo& info = device.info();
  for (const std::string& warning : opened.warnings) TellWarning(warning);
  if (auto warning = WarnOfDenseExpertsOnDisk(opened, info, flags)) TellWarning(*warning);

  const CancellableSource source(*opened.source, std::move(cancelled));
  const int threads = LoaderThreads(flags);
  absl::StatusOr<std::unique_ptr<Engine>> engine =
      LoadEngine(source, device,
                 {.memory_budget = flags.memory_budget,
                  .max_context = flags.max_context,
                  .prefix_cache_bytes = flags.prefix_cache_bytes,
                  .kv_format = flags.kv_format,
                  .max_sequences = max_sequences,
                  .loader_threads = threads,
                  .experts = CompleteExpertOptions(flags.experts, ModelName(flags, paths), threads),
                  .shrinking_command = CommandThatFits(stored, info, flags)});
  SPILLWAY_RETURN_IF_ERROR(CheckUnchanged(source.files()));
  return engine;
}

absl::StatusOr<LoadedModel> LoadModel(const ModelFlags& given, int max_sequences) {
  const ModelFlags flags = WithDefaultModel(given);
  BackgroundTask<ChosenDevice> device([&] { return OpenChosenDevice(flags.device); });
  const auto paths = FetchModelFiles(flags, [&] { return StopRequested() || device.failed(); });
  if (device.failed()) return device.Finish().status();
  SPILLWAY_RETURN_IF_ERROR(paths.status());
  SPILLWAY_ASSIGN_OR_RETURN(const OpenedModel stored, OpenStoredModel(flags, *paths));
  SPILLWAY_ASSIGN_OR_RETURN(const OpenedModel opened, ApplyQuantizeFlag(flags, stored));
  BackgroundTask<ServedModel> text([&] { return LoadModelText(flags, *paths, opened.generation); });

  SPILLWAY_ASSIGN_OR_RETURN(ChosenDevice chosen, device.Finish());
  if (!chosen.warning.empty()) TellWarning(chosen.warning);
  auto engine = PutOnDevice({flags, *paths, stored, opened}, *chosen.device, max_sequences,
                            [&] { return StopRequested() || text.failed(); });
  SPILLWAY_ASSIGN_OR_RETURN(ServedModel served, text.Finish());
  SPILLWAY_RETURN_IF_ERROR(engine.status());

  served.device = chosen.device->info().name;
  LoadedModel loaded{std::move(chosen.device), *std::move(engine), std::move(served)};
  loaded.summary = SummarizeLoad(loaded, opened, flags);
  loaded.holds = paths->holds;
  return loaded;
}

void ExitWithoutUnloading() {
  FlushLog();
  std::_Exit(EXIT_FAILURE);
}

}  // namespace spillway
