#include "server/cli/loading/model_files.h"

#include <utility>

#include "engine/hub/hub.h"
#include "engine/models/config/model_settings.h"
#include "engine/quantize/quantize_head.h"
#include "engine/quantize/quantize_on_load.h"
#include "engine/runtime/load_engine.h"
#include "server/cli/loading/download_log.h"

namespace spillway {
namespace {

// Completes an error whose remedy ends by naming --base.
absl::Status WithBaseCommand(const absl::Status& status, const ModelFlags& flags) {
  const std::string message = MessageOf(status);
  if (!message.ends_with(" --base")) return status;
  return {status.code(),
          fmt::format("{}: {}", message,
                      CommandWith(flags.command_line, "--base", "FOLDER_OR_HUB_ID"))};
}

absl::StatusOr<std::filesystem::path> FetchBase(const std::string& base, HubOptions hub) {
  hub.files = HubFiles::kMetadata;
  const absl::StatusOr<std::filesystem::path> path = ResolveModel(base, hub);
  if (path.ok()) return FolderOfModel(*path);
  return absl::Status(path.status().code(), "--base: " + MessageOf(path.status()));
}

// Every refusal that needs no weights, so that none follows a long download.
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

}  // namespace

absl::StatusOr<ModelPaths> FetchModelFiles(const ModelFlags& flags,
                                           std::function<bool()> abandoned) {
  HubOptions hub = HubOptionsForLog();
  hub.cancelled = std::move(abandoned);
  ModelPaths paths;
  // The base is small, so a slip in its name shows before a long download.
  if (!flags.base.empty()) {
    SPILLWAY_ASSIGN_OR_RETURN(paths.base, FetchBase(flags.base, hub));
  }
  hub.check_before_weights = [&](const std::filesystem::path& folder, uint64_t bytes) {
    return CheckWithoutWeights(flags, {folder, paths.base}, bytes);
  };
  SPILLWAY_ASSIGN_OR_RETURN(paths.model, ResolveModel(flags.model, hub));
  return paths;
}

absl::StatusOr<OpenedModel> OpenStoredModel(const ModelFlags& flags, const ModelPaths& paths) {
  absl::StatusOr<OpenedModel> model = OpenModel(paths.model, paths.base);
  if (!model.ok()) return WithBaseCommand(model.status(), flags);
  // So small a model rambles at temperature 1, and its files name no other.
  if (flags.model == kDefaultModel && !model->generation.temperature) {
    model->generation.temperature = kDefaultModelTemperature;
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
  ServedModelOptions options{
      .folder = FolderOfModel(paths.model),
      .base = paths.base,
      .name = flags.served_name.empty() ? OwnName(flags, paths) : flags.served_name,
      .name_required = !flags.served_name.empty(),
      .defaults = defaults};
  if (!flags.chat_template.empty()) options.chat_template_file = flags.chat_template;
  absl::StatusOr<ServedModel> served = LoadServedModel(options);
  if (!served.ok()) return WithBaseCommand(served.status(), flags);
  return served;
}

std::string OwnName(const ModelFlags& flags, const ModelPaths& paths) {
  std::error_code error;
  if (!std::filesystem::exists(flags.model, error)) return flags.model;
  return (std::filesystem::absolute(FolderOfModel(paths.model), error) / "")
      .lexically_normal()
      .parent_path()
      .filename();
}

}  // namespace spillway
