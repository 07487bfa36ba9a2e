#include "server/cli/loading/load_model.h"

#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <future>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/sizes.h"
#include "engine/runtime/load_engine.h"
#include "server/cli/console.h"
#include "server/cli/loading/load_progress.h"
#include "server/cli/loading/memory_estimate.h"
#include "server/cli/loading/model_files.h"
#include "server/cli/signals.h"

namespace spillway {
namespace {

// Work beside the main line of start-up, whose failure makes the rest pointless.
template <typename T>
class SideTask {
 public:
  explicit SideTask(std::function<absl::StatusOr<T>()> work)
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

// Lets a load be given up between layers and between experts, and reports its progress.
class AbandonableSource : public ModelSource {
 public:
  AbandonableSource(const ModelSource& source, std::function<bool()> abandoned)
      : source_(source), abandoned_(std::move(abandoned)), progress_(source.spec()) {}

  [[nodiscard]] const ModelSpec& spec() const override { return source_.spec(); }
  [[nodiscard]] size_t EstimateBytes() const override { return source_.EstimateBytes(); }
  [[nodiscard]] absl::StatusOr<OuterWeights> ReadOuter() const override {
    return source_.ReadOuter();
  }
  [[nodiscard]] absl::StatusOr<LayerWeights> ReadLayer(int index) const override {
    SPILLWAY_RETURN_IF_ERROR(CheckWanted());
    progress_.CountLayer();
    return source_.ReadLayer(index);
  }
  [[nodiscard]] ExpertEncoding EncodingOfExperts(int layer) const override {
    return source_.EncodingOfExperts(layer);
  }
  [[nodiscard]] absl::StatusOr<ExpertWeights> ReadExpert(int layer, int expert) const override {
    SPILLWAY_RETURN_IF_ERROR(CheckWanted());
    progress_.CountExpert();
    return source_.ReadExpert(layer, expert);
  }
  [[nodiscard]] std::string Fingerprint() const override { return source_.Fingerprint(); }
  [[nodiscard]] OpenFiles files() const override { return source_.files(); }

 private:
  [[nodiscard]] absl::Status CheckWanted() const {
    if (abandoned_()) return absl::CancelledError("stopped while loading the model");
    return absl::OkStatus();
  }

  const ModelSource& source_;
  std::function<bool()> abandoned_;
  mutable LoadProgress progress_;
};

// Empty for a user without a home.
std::filesystem::path DefaultExpertFolder() {
  for (const auto& [variable, rest] : {std::pair("XDG_CACHE_HOME", "spillway/experts"),
                                       std::pair("HOME", ".cache/spillway/experts")}) {
    const char* base = std::getenv(variable);
    if (base != nullptr && *base != '\0') return std::filesystem::path(base) / rest;
  }
  return {};
}

ExpertOptions CompleteExpertOptions(ExpertOptions options, std::string model_name, int threads) {
  options.threads = threads;
  options.model_name = std::move(model_name);
  options.tell_user = TellUser;
  if (options.file_folder.empty()) options.file_folder = DefaultExpertFolder();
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

absl::StatusOr<LoadedModel> LoadNamedModel(const ModelFlags& flags, int max_sequences) {
  SideTask<ChosenDevice> device([&] { return OpenChosenDevice(flags.device); });
  const auto paths = FetchModelFiles(flags, [&] { return StopRequested() || device.failed(); });
  if (device.failed()) return device.Finish().status();
  SPILLWAY_RETURN_IF_ERROR(paths.status());
  SPILLWAY_ASSIGN_OR_RETURN(const OpenedModel stored, OpenStoredModel(flags, *paths));
  SPILLWAY_ASSIGN_OR_RETURN(const OpenedModel opened, ApplyQuantizeFlag(flags, stored));
  SideTask<ServedModel> text([&] { return LoadModelText(flags, *paths, opened.generation); });

  SPILLWAY_ASSIGN_OR_RETURN(ChosenDevice chosen, device.Finish());
  if (!chosen.warning.empty()) TellWarning(chosen.warning);
  auto engine = PutOnDevice({flags, *paths, stored, opened}, *chosen.device, max_sequences,
                            [&] { return StopRequested() || text.failed(); });
  SPILLWAY_ASSIGN_OR_RETURN(ServedModel served, text.Finish());
  SPILLWAY_RETURN_IF_ERROR(engine.status());

  served.device = chosen.device->info().name;
  LoadedModel loaded{std::move(chosen.device), *std::move(engine), std::move(served)};
  loaded.summary = SummarizeLoad(loaded, opened, flags);
  return loaded;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> PutOnDevice(const ModelToLoad& model, Device& device,
                                                    int max_sequences,
                                                    std::function<bool()> abandoned) {
  const auto& [flags, paths, stored, opened] = model;
  const DeviceInfo& info = device.info();
  for (const std::string& warning : opened.warnings) TellWarning(warning);
  if (auto warning = WarnOfDenseExpertsOnDisk(opened, info, flags)) TellWarning(*warning);

  const AbandonableSource source(*opened.source, std::move(abandoned));
  const int threads = LoaderThreads(flags);
  absl::StatusOr<std::unique_ptr<Engine>> engine =
      LoadEngine(source, device,
                 {.memory_budget = flags.memory_budget,
                  .max_context = flags.max_context,
                  .prefix_cache_bytes = flags.prefix_cache_bytes,
                  .kv_format = flags.kv_format,
                  .max_sequences = max_sequences,
                  .loader_threads = threads,
                  .experts = CompleteExpertOptions(flags.experts, OwnName(flags, paths), threads),
                  .shrinking_command = CommandThatFits(stored, info, flags)});
  SPILLWAY_RETURN_IF_ERROR(CheckUnchanged(source.files()));
  return engine;
}

absl::StatusOr<LoadedModel> LoadModel(const ModelFlags& flags, int max_sequences) {
  return LoadNamedModel(WithDefaultModel(flags), max_sequences);
}

void ExitWithoutUnloading() {
  FlushLog();
  std::_Exit(EXIT_FAILURE);
}

}  // namespace spillway
