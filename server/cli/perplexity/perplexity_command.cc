#include "server/cli/perplexity/perplexity_command.h"

#include <algorithm>

#include "engine/quantize/measure/score_windows.h"
#include "server/cli/console.h"
#include "server/cli/corpus/windows.h"
#include "server/cli/perplexity/load_together.h"
#include "server/cli/perplexity/perplexity_report.h"
#include "server/cli/perplexity/same_tokenizer.h"
#include "server/cli/progress_bar.h"
#include "server/cli/signals.h"

namespace spillway {
namespace {

absl::StatusOr<ModelToLoad> OpenForScoring(const ModelFlags& flags) {
  ModelToLoad model{flags};
  SPILLWAY_ASSIGN_OR_RETURN(model.paths, FetchModelFiles(flags, StopRequested));
  SPILLWAY_ASSIGN_OR_RETURN(model.stored, OpenStoredModel(flags, model.paths));
  SPILLWAY_ASSIGN_OR_RETURN(model.opened, ApplyQuantizeFlag(flags, model.stored));
  return model;
}

// The reference runs as it is stored, so that the flags that cost precision can be measured.
absl::StatusOr<ModelToLoad> OpenReference(const std::string& name, const ModelToLoad& model,
                                          const Tokenizer& tokenizer) {
  ModelFlags flags = model.flags;
  flags.model = name;
  flags.quantize.clear();
  flags.kv_format = KvFormat::kF16;
  flags.eight_bit_head = false;
  flags.experts.routing_trace.clear();
  SPILLWAY_ASSIGN_OR_RETURN(ModelToLoad reference, OpenForScoring(flags));
  const int own_tokens = model.opened.source->spec().vocab_size;
  const int tokens = reference.opened.source->spec().vocab_size;
  if (tokens != own_tokens) {
    return InvalidArgument(
        "its vocabulary has {} tokens, and the model's {}; choose one that "
        "shares the model's",
        tokens, own_tokens);
  }
  SPILLWAY_ASSIGN_OR_RETURN(const ServedModel text, LoadModelText(flags, reference.paths, {}));
  if (!SameTokenizer(*text.tokenizer, tokenizer)) {
    return InvalidArgument("its tokenizer is not the model's; choose one that shares it");
  }
  return reference;
}

absl::StatusOr<TokenScores> ScoreWithProgress(const std::vector<std::unique_ptr<Engine>>& engines,
                                              Device& device, const TokenWindows& windows,
                                              int threads) {
  ProgressBar bar;
  const auto advance = [&](double done, size_t window) {
    bar.Show("Scoring", done, fmt::format("window {} of {}", window + 1, windows.size()));
    return !StopRequested();
  };
  Engine* reference = engines.size() > 1 ? engines.back().get() : nullptr;
  return ScoreWindows({*engines.front(), reference, device, threads}, windows, advance);
}

}  // namespace

absl::Status RunPerplexity(const PerplexityFlags& flags) {
  if (flags.text.empty()) return InvalidArgument("no text to score; name a file with --text");
  SPILLWAY_ASSIGN_OR_RETURN(const Corpus corpus, Corpus::Open(flags.text, "--text"));
  CatchStopSignals();
  SPILLWAY_ASSIGN_OR_RETURN(const ChosenDevice chosen, OpenChosenDevice(flags.model.device));
  if (!chosen.warning.empty()) TellWarning(chosen.warning);

  SPILLWAY_ASSIGN_OR_RETURN(const ModelToLoad model, OpenForScoring(WithDefaultModel(flags.model)));
  SPILLWAY_ASSIGN_OR_RETURN(const ServedModel text, LoadModelText(model.flags, model.paths, {}));
  std::vector<ModelToLoad> models = {model};
  if (!flags.reference.empty()) {
    absl::StatusOr<ModelToLoad> reference = OpenReference(flags.reference, model, *text.tokenizer);
    if (!reference.ok()) {
      return {reference.status().code(), "--reference: " + MessageOf(reference.status())};
    }
    models.push_back(*std::move(reference));
  }

  PerplexityRun run;
  int context = flags.model.max_context.value_or(INT32_MAX);
  for (const ModelToLoad& each : models) {
    context = std::min(context, each.opened.source->spec().max_context);
    run.models.push_back({OwnName(each.flags, each.paths), each.opened.Description()});
  }
  SPILLWAY_ASSIGN_OR_RETURN(run.window_tokens, ChooseWindowTokens(flags.window_tokens, context));
  SPILLWAY_ASSIGN_OR_RETURN(const TokenWindows windows,
                            LeadingWindows(corpus, text,
                                           {flags.windows.value_or(INT32_MAX), run.window_tokens,
                                            model.opened.source->spec().vocab_size}));
  run.windows = windows.size();

  // No window is longer than the first.
  const auto longest = static_cast<int>(windows.front().size());
  SPILLWAY_ASSIGN_OR_RETURN(const auto engines,
                            LoadTogether(std::move(models), *chosen.device, longest));
  const absl::StatusOr<TokenScores> scores =
      ScoreWithProgress(engines, *chosen.device, windows, LoaderThreads(flags.model));
  if (!scores.ok()) {
    TellFailure(scores.status());
    ExitWithoutUnloading();
  }
  if (WriteNow(stdout, flags.json ? ScoresAsJson(run, *scores) : ScoresAsText(run, *scores))) {
    return absl::OkStatus();
  }
  return absl::UnavailableError("the results could not be printed; see where stdout leads");
}

}  // namespace spillway
