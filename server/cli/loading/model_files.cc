#include "server/cli/loading/model_files.h"

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "engine/checkpoint/gguf/find_gguf.h"
#include "engine/checkpoint/gguf/gguf_names.h"
#include "engine/checkpoint/missing_metadata.h"
#include "engine/hub/address.h"
#include "engine/hub/hub.h"
#include "engine/models/model_settings.h"
#include "engine/quantize/quantize_on_load.h"
#include "engine/runtime/load_engine.h"
#include "server/cli/loading/gguf_room.h"
#include "server/service/telemetry/load_status.h"
#include "server/service/telemetry/log.h"

namespace spillway {
namespace {

// Returns options that report a download in the log's format.
HubOptions HubOptionsForLog() {
  if (!LogIsJson()) return HubOptionsForConsole();
  using Clock = std::chrono::steady_clock;
  HubOptions options;
  options.on_notice = [](const std::string& line) { Log(LogLevel::kInfo, "notice", line); };
  options.on_progress = [file = std::string(),
                         due = Clock::time_point()](const DownloadProgress& progress) mutable {
    if (progress.file == file && progress.done < progress.total && Clock::now() < due) return;
    file = progress.file;
    due = Clock::now() + std::chrono::seconds(5);
    Log(LogLevel::kInfo, "downloading", "downloading " + file,
        {{"file", file},
         {"bytes", static_cast<int64_t>(progress.done)},
         {"total_bytes", static_cast<int64_t>(progress.total)}});
  };
  return options;
}

// If --base would fix the error, this adds the user's command with that flag.
absl::Status WithBaseCommand(const absl::Status& status, const ModelFlags& flags) {
  if (!NeedsBaseModel(status)) return status;
  return {status.code(),
          fmt::format("{}: {}", MessageOf(status),
                      CommandWith(flags.command_line, "--base", "FOLDER_OR_HUB_ID"))};
}

absl::StatusOr<std::filesystem::path> FetchBase(const std::string& base, HubOptions hub) {
  hub.files = HubFiles::kMetadata;
  const absl::StatusOr<ResolvedModel> found = ResolveModel(base, hub);
  if (found.ok()) return FolderOfModel(found->path);
  return absl::Status(found.status().code(), "--base: " + MessageOf(found.status()));
}

// Runs every check that needs no weights, so that none of them fails after a long download.
absl::Status CheckWithoutWeights(const ModelFlags& flags, const ModelPaths& paths,
                                 uint64_t weight_bytes) {
  const absl::StatusOr<ModelSettings> settings = ReadModelSettings(paths.model, paths.base);
  if (!settings.ok()) return WithBaseCommand(settings.status(), flags);
  SPILLWAY_RETURN_IF_ERROR(CheckLayoutIsSupported(flags.model, settings->architecture.spec,
                                                  settings->quantization, weight_bytes));
  SPILLWAY_RETURN_IF_ERROR(
      CheckEngineOptions(settings->architecture.spec, {}, {.max_context = flags.max_context}));
  // Quantizing can do without a tokenizer, and --base can supply one for the same weights.
  const absl::Status text = LoadModelText(flags, paths, settings->generation).status();
  return absl::IsNotFound(text) ? absl::OkStatus() : text;
}

// The same for a GGUF model, of which `paths` has the headers.
absl::Status CheckGgufHeaders(const ModelFlags& flags, const ModelPaths& paths) {
  SPILLWAY_ASSIGN_OR_RETURN(const OpenedModel model, OpenGgufModel(*paths.headers));
  SPILLWAY_RETURN_IF_ERROR(
      CheckEngineOptions(model.source->spec(), {}, {.max_context = flags.max_context}));
  SPILLWAY_RETURN_IF_ERROR(ApplyQuantizeFlag(flags, model).status());
  return LoadModelText(flags, paths, model.generation).status();
}

}  // namespace

absl::StatusOr<ModelPaths> FetchModelFiles(const ModelFlags& flags, std::function<bool()> cancelled,
                                           bool headers_only) {
  HubOptions hub = HubOptionsForLog();
  hub.cancelled = std::move(cancelled);
  hub.headers_only = headers_only;
  hub.on_progress = [log = std::move(hub.on_progress)](const DownloadProgress& progress) {
    SetLoadStatus({"downloading", progress.file, progress.done, progress.total});
    log(progress);
  };
  ModelPaths paths;
  // The base's files are small, so fetching them first reveals a typo before a long download.
  if (!flags.base.empty()) {
    SPILLWAY_ASSIGN_OR_RETURN(paths.base, FetchBase(flags.base, hub));
  }
  hub.check_before_weights = [&](const std::filesystem::path& folder, uint64_t bytes) {
    return CheckWithoutWeights(flags, {folder, paths.base}, bytes);
  };
  hub.check_gguf_headers = [&](const GgufCheckpoint& headers) {
    return CheckGgufHeaders(flags,
                            {headers.name, paths.base, std::make_shared<GgufCheckpoint>(headers)});
  };
  hub.measure_room = [&](const GgufCheckpoint& sample) { return MeasureGgufRoom(sample, flags); };
  SPILLWAY_ASSIGN_OR_RETURN(ResolvedModel found, ResolveModel(flags.model, hub));
  paths.model = std::move(found.path);
  paths.headers = std::move(found.headers);
  paths.holds = {HoldIfCached(paths.model, hub.settings), HoldIfCached(paths.base, hub.settings)};
  return paths;
}

absl::StatusOr<OpenedModel> OpenStoredModel(const ModelFlags& flags, const ModelPaths& paths) {
  absl::StatusOr<OpenedModel> model =
      paths.headers ? OpenGgufModel(*paths.headers) : OpenModel(paths.model, paths.base);
  if (!model.ok()) return WithBaseCommand(model.status(), flags);
  // These small models ramble at temperature 1, and their files set no other temperature.
  constexpr float kSmallModelTemperature = 0.2F;
  const bool rambles =
      flags.model == kDefaultModel || flags.model == "HuggingFaceTB/SmolLM2-135M-Instruct";
  if (rambles && !model->generation.temperature) {
    model->generation.temperature = kSmallModelTemperature;
  }
  if (flags.eight_bit_head) return WithEightBitHead(*std::move(model), LoaderThreads(flags));
  return model;
}

absl::StatusOr<OpenedModel> ApplyQuantizeFlag(const ModelFlags& flags, const OpenedModel& stored) {
  if (flags.quantize.empty() || flags.quantize == "none") return stored;
  SPILLWAY_ASSIGN_OR_RETURN(const QuantizeRequest request, ParseQuantizeRequest(flags.quantize));
  return QuantizeOnLoad(stored, request);
}

absl::StatusOr<ServedModel> LoadModelText(const ModelFlags& flags, const ModelPaths& paths,
                                          const GenerationDefaults& defaults) {
  const GgufHeader* gguf = paths.headers ? &paths.headers->header : nullptr;
  GgufPart mapped;
  if (gguf == nullptr) {
    SPILLWAY_ASSIGN_OR_RETURN(const auto first_part, FindGgufModel(paths.model));
    if (first_part) {
      SPILLWAY_ASSIGN_OR_RETURN(mapped, MapGgufPart(*first_part));
      gguf = &mapped.header;
    }
  }
  ServedModelOptions options{
      .folder = FolderOfModel(paths.model),
      .gguf = gguf,
      .base = paths.base,
      .name = flags.served_name.empty() ? ModelName(flags, paths) : flags.served_name,
      .name_required = !flags.served_name.empty(),
      .defaults = defaults};
  if (!flags.chat_template.empty()) options.chat_template_file = flags.chat_template;
  absl::StatusOr<ServedModel> served = LoadServedModel(options);
  if (!served.ok()) return WithBaseCommand(served.status(), flags);
  return served;
}

bool SameTokenizer(const Tokenizer& one, const Tokenizer& other) {
  if (one.vocab_size() != other.vocab_size()) return false;
  for (int32_t id = 0; id < one.vocab_size(); ++id) {
    if (one.TokenBytes(id) != other.TokenBytes(id)) return false;
  }
  constexpr std::string_view kSample = "It's 12,345 km:\n\tif (x)  return \"café 水 🌊\";\n";
  return one.Encode(kSample, true) == other.Encode(kSample, true);
}

std::string ModelName(const ModelFlags& flags, const ModelPaths& paths) {
  std::error_code error;
  if (!std::filesystem::exists(flags.model, error)) {
    if (!IsWebAddress(flags.model)) return flags.model;
    const auto id = ParseHubAddress(flags.model, HubSettings::FromEnvironment().endpoint);
    return id.ok() ? id->ToString() : flags.model;
  }
  if (const std::string file = paths.model.filename();
      HasGgufSuffix(file) && !std::filesystem::is_directory(paths.model, error)) {
    const std::optional<GgufPartName> part = ParseGgufPartName(file);
    return part ? part->stem : paths.model.stem().string();
  }
  // Ollama's GGUF files have no suffix.
  if (std::filesystem::is_regular_file(paths.model, error) && !paths.model.has_extension())
    return paths.model.filename();
  return (std::filesystem::absolute(FolderOfModel(paths.model), error) / "")
      .lexically_normal()
      .parent_path()
      .filename();
}

}  // namespace spillway
