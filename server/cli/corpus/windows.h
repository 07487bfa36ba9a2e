#pragma once

// Cuts a corpus into windows of tokens. Each window starts as the model's prompts do, short
// documents share a window, and windows never overlap. There is at least one window, and each has
// at least two tokens.

#include <optional>

#include "engine/quantize/quantize_options.h"
#include "server/cli/corpus/corpus.h"
#include "server/service/served_model.h"

namespace spillway {

inline constexpr int kDefaultWindowTokens = 2048;

// Checks --window-tokens against the context, or returns its default.
absl::StatusOr<int> ChooseWindowTokens(std::optional<int> given, int context);

struct WindowRequest {
  int count = 0;       // at most
  int tokens = 0;      // in each, at most
  int vocab_size = 0;  // the model's, which may be less than its tokenizer's
};

// Returns consecutive windows from the start of the corpus.
absl::StatusOr<TokenWindows> LeadingWindows(const Corpus& corpus, const ServedModel& model,
                                            const WindowRequest& request);
// Returns windows that are evenly spaced over the whole corpus, and the same on every run.
absl::StatusOr<TokenWindows> SpreadWindows(const Corpus& corpus, const ServedModel& model,
                                           const WindowRequest& request);

}  // namespace spillway
