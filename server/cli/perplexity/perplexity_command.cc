#include "server/cli/perplexity/perplexity_command.h"

#include <algorithm>
#include <numeric>

#include "base/sizes.h"
#include "server/cli/console.h"
#include "server/cli/corpus/windows.h"
#include "server/cli/loading/load_model.h"
#include "server/cli/loading/memory_estimate.h"
#include "server/cli/loading/model_files.h"
#include "server/cli/progress_bar.h"
#include "server/cli/signals.h"

namespace spillway {
namespace {

absl::Status NoRoomForBoth(const std::string& need, size_t budget) {
  return absl::ResourceExhaustedError(
      fmt::format("the two models need {} the budget of {}; give them more memory, lower "
                  "--window-tokens, or score each without --reference",
                  need, FormatBytes(budget)));
}

// Each model gets the least memory that it can run in. The rest is divided by model size, since it
// is mainly used to cache experts.
absl::Status ShareBudget(std::vector<ModelToLoad>& models, const DeviceInfo& device, int tokens,
                         size_t budget) {
  std::vector<size_t> floors;
  std::vector<double> sizes;
  for (const ModelToLoad& model : models) {
    SPILLWAY_ASSIGN_OR_RETURN(const MemoryEstimate estimate,
                              EstimateMemory(model.opened, device, model.flags));
    floors.push_back(estimate.least_budget + tokens * estimate.kv_per_token);
    sizes.push_back(static_cast<double>(estimate.weights + estimate.experts));
  }
  const size_t least = std::reduce(floors.begin(), floors.end());
  if (least > budget) return NoRoomForBoth("about " + FormatBytes(least) + ", more than", budget);
  const double spare_per_byte =
      static_cast<double>(budget - least) / std::reduce(sizes.begin(), sizes.end());
  for (size_t index = 0; index < models.size(); ++index) {
    models[index].flags.memory_budget =
        floors[index] + static_cast<size_t>(spare_per_byte * sizes[index]);
  }
  return absl::OkStatus();
}

// Loads one model, or two that share the first one's memory budget. Each gets room for one sequence
// of `tokens`.
absl::StatusOr<std::vector<std::unique_ptr<Engine>>> LoadTogether(std::vector<ModelToLoad> models,
                                                                  Device& device, int tokens) {
  for (ModelToLoad& model : models) {
    model.flags.max_context = tokens;
    model.flags.prefix_cache_bytes = 0;
  }
  const bool shared = models.size() > 1;
  const size_t budget = models.front().flags.memory_budget.value_or(device.info().usable_memory);
  if (shared) SPILLWAY_RETURN_IF_ERROR(ShareBudget(models, device.info(), tokens, budget));

  std::vector<std::unique_ptr<Engine>> engines;
  for (const ModelToLoad& model : models) {
    absl::StatusOr<std::unique_ptr<Engine>> engine = PutOnDevice(model, device, 1, StopRequested);
    const int context = engine.ok() ? (*engine)->limits().max_context : tokens;
    if (shared && (absl::IsResourceExhausted(engine.status()) || context < tokens)) {
      return NoRoomForBoth("more than", budget);
    }
    SPILLWAY_RETURN_IF_ERROR(engine.status());
    if (context < tokens) {
      return absl::ResourceExhaustedError(fmt::format(
          "the budget of {} has room for {} tokens; give it more, or lower --window-tokens",
          FormatBytes(budget), context));
    }
    engines.push_back(*std::move(engine));
  }
  return engines;
}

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
    run.models.push_back({ModelName(each.flags, each.paths), each.opened.Description()});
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
