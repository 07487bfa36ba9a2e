#include "server/cli/quantize/quantize_command.h"

#include "base/message_text.h"
#include "engine/checkpoint/weights_names.h"
#include "engine/quantize/quantize_model.h"
#include "server/cli/console.h"
#include "server/cli/loading/model_files.h"
#include "server/cli/progress_bar.h"
#include "server/cli/signals.h"

namespace spillway {
namespace {

bool SameTemplate(const absl::StatusOr<ChatTemplate>& one,
                  const absl::StatusOr<ChatTemplate>& other) {
  if (!one.ok() || !other.ok()) return one.ok() == other.ok();
  return one->source() == other->source() &&
         one->source(/*with_tools=*/true) == other->source(/*with_tools=*/true);
}

absl::Status CopyDiffers(std::string_view part) {
  return absl::InternalError(fmt::format(
      "the result's {} would not be the source's, so it was not kept; gather the source's files "
      "in one folder and try again",
      part));
}

// Loads the new folder's tokenizer, template and generation defaults as a server would, and checks
// that they equal the source's. `source_text` was loaded from `source`.
absl::Status CheckWrittenText(const std::filesystem::path& folder, const ModelPaths& source,
                              const ServedModel& source_text) {
  SPILLWAY_ASSIGN_OR_RETURN(const OpenedModel original, OpenModel(source.model, source.base));
  SPILLWAY_ASSIGN_OR_RETURN(const OpenedModel written,
                            OpenModel(folder, folder / kUnverifiedFolder));
  if (written.generation != original.generation) {
    return CopyDiffers("generation defaults");
  }
  const absl::StatusOr<ServedModel> text =
      LoadServedModel({.folder = folder, .defaults = written.generation});
  if (!text.ok() || !SameTokenizer(*text->tokenizer, *source_text.tokenizer) ||
      text->tokenizer->special_tokens() != source_text.tokenizer->special_tokens()) {
    return CopyDiffers("tokenizer");
  }
  if (!SameTemplate(text->chat_template, source_text.chat_template)) {
    return CopyDiffers("chat template");
  }
  return absl::OkStatus();
}

// A 7B model's widest matrix has about this many inputs, so fewer tokens leave its Hessian
// singular.
constexpr size_t kFewCalibrationTokens = 16384;

// Picks the most accurate method that the other flags allow.
Method DefaultMethod(const QuantizeFlags& flags) {
  if (flags.calibration.empty()) return Method::kHqq;
  return flags.options.act_order || flags.damping || flags.symmetric ? Method::kGptq : Method::kAwq;
}

absl::StatusOr<QuantizeOptions> ResolveOptions(const QuantizeFlags& flags) {
  if (flags.model.model.empty()) return InvalidArgument("no model given; name one with --model");
  if (flags.out.empty()) return InvalidArgument("no folder to write; name one with --out");
  QuantizeOptions options = flags.options;
  options.method = flags.method.value_or(DefaultMethod(flags));
  options.damping = flags.damping.value_or(options.damping);
  if (flags.symmetric && flags.asymmetric) {
    return InvalidArgument("--symmetric and --asymmetric are both set; drop one");
  }
  if (flags.symmetric || flags.asymmetric) options.symmetric = flags.symmetric;
  options.target.folder = flags.out;
  options.threads = LoaderThreads(flags.model);

  const char* method = NameOf(options.method);
  if (options.method != Method::kGptq && (options.act_order || flags.damping)) {
    return InvalidArgument("{} is for gptq, not {}; drop it, or use --method gptq",
                           options.act_order ? "--act-order" : "--damping", method);
  }
  if (flags.symmetric && options.method != Method::kRtn && options.method != Method::kGptq) {
    return InvalidArgument("--symmetric is for rtn and gptq, not {}; drop it, or use one of those",
                           method);
  }
  if (NeedsCalibration(options.method) && flags.calibration.empty()) {
    return InvalidArgument("{} needs text to learn from; give --calibration FILE, or use hqq",
                           method);
  }
  return options;
}

absl::StatusOr<TokenWindows> ReadCalibration(const QuantizeFlags& flags, const Corpus& corpus,
                                             const ServedModel& text, const ModelSpec& spec) {
  SPILLWAY_ASSIGN_OR_RETURN(const int length,
                            ChooseWindowTokens(flags.window_tokens, spec.max_context));
  SPILLWAY_ASSIGN_OR_RETURN(
      TokenWindows windows,
      SpreadWindows(corpus, text, {flags.calibration_windows, length, spec.vocab_size}));
  size_t tokens = 0;
  for (const TokenIds& window : windows) tokens += window.size();
  TellUser(
      fmt::format("Calibrating on {} tokens in {}", tokens, CountOf(windows.size(), "window")));
  if (tokens < kFewCalibrationTokens) {
    TellWarning(fmt::format(
        "{} tokens are very few, and the result may suit only them; {}", tokens,
        std::ssize(windows) < flags.calibration_windows || std::ssize(windows.back()) < length
            ? "give more text"
            : "raise --calibration-windows"));
  }
  return windows;
}

absl::Status Quantize(const QuantizeFlags& flags, const QuantizeOptions& options,
                      const std::optional<Corpus>& corpus) {
  SPILLWAY_ASSIGN_OR_RETURN(const ChosenDevice chosen, OpenChosenDevice(flags.model.device));
  if (!chosen.warning.empty()) TellWarning(chosen.warning);
  // A GGUF model is refused below, for which its headers are enough.
  SPILLWAY_ASSIGN_OR_RETURN(const ModelPaths paths,
                            FetchModelFiles(flags.model, StopRequested, /*headers_only=*/true));
  const auto began = std::chrono::steady_clock::now();
  SPILLWAY_ASSIGN_OR_RETURN(const OpenedModel model, OpenStoredModel(flags.model, paths));
  if (model.from_gguf) {
    return InvalidArgument(
        "{} is a GGUF model, which quantize cannot start from; give its safetensors original",
        flags.model.model);
  }
  const ModelSpec& spec = model.source->spec();
  const absl::StatusOr<ServedModel> text = LoadModelText(flags.model, paths, model.generation);
  if (corpus || !absl::IsNotFound(text.status())) SPILLWAY_RETURN_IF_ERROR(text.status());
  TokenWindows calibration;
  if (corpus) {
    SPILLWAY_ASSIGN_OR_RETURN(calibration, ReadCalibration(flags, *corpus, *text, spec));
  }

  for (const std::string& warning : model.warnings) TellWarning(warning);
  if (!text.ok()) {
    TellWarning("the model has no tokenizer, so the result will serve only with --base");
  }
  if (spec.experts.count == 0 && (options.expert_bits || options.expert_group_size)) {
    TellWarning("the model has no experts, so their settings have no effect");
  }
  TellUser(fmt::format("Quantizing {} ({}) on {}", ModelName(flags.model, paths),
                       model.Description(), chosen.device->info().name));

  ProgressBar bar;
  const QuantizeWatcher watcher = {.progress = std::bind_front(&ProgressBar::Show, &bar),
                                   .warn =
                                       [&](const std::string& warning) {
                                         bar.Clear();
                                         TellWarning(warning);
                                       },
                                   .stop_requested = StopRequested,
                                   .check_folder =
                                       [&](const std::filesystem::path& folder) {
                                         return text.ok() ? CheckWrittenText(folder, paths, *text)
                                                          : absl::OkStatus();
                                       }};
  SPILLWAY_ASSIGN_OR_RETURN(const QuantizeReport report,
                            QuantizeModel(model, {model.folder, paths.base}, calibration,
                                          *chosen.device, options, watcher));
  bar.Clear();
  const std::string summary = SummarizeQuantizing(
      report, {flags.out, std::chrono::steady_clock::now() - began, /*needs_base=*/!text.ok()});
  if (!WriteNow(stdout, summary)) {
    TellWarning(fmt::format("{} is complete, but its summary could not be printed", flags.out));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunQuantize(const QuantizeFlags& flags) {
  SPILLWAY_ASSIGN_OR_RETURN(const QuantizeOptions options, ResolveOptions(flags));
  std::vector<std::filesystem::path> texts;
  if (!flags.calibration.empty()) texts.emplace_back(flags.calibration);
  SPILLWAY_RETURN_IF_ERROR(CheckTarget(options.target, texts));
  std::optional<Corpus> corpus;
  if (NeedsCalibration(options.method)) {
    SPILLWAY_ASSIGN_OR_RETURN(corpus, Corpus::Open(flags.calibration, "--calibration"));
  } else if (!flags.calibration.empty()) {
    TellWarning(
        fmt::format("{} uses no data, so --calibration is not read", NameOf(options.method)));
  }

  CatchStopSignals();
  absl::Status status = Quantize(flags, options, corpus);
  if (!absl::IsCancelled(status)) return status;
  return absl::CancelledError(fmt::format("stopped; nothing was written to {}", flags.out));
}

}  // namespace spillway
