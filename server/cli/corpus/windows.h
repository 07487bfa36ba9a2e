#pragma once

// Cuts a corpus into windows of tokens. Each starts as the model's prompts do, short documents
// share one, and no two overlap. There is at least one, and each has two tokens or more.

#include <optional>

#include "engine/quantize/quantize_options.h"
#include "server/cli/corpus/corpus.h"
#include "server/service/served_model.h"

namespace spillway {

inline constexpr int kDefaultWindowTokens = 2048;

// Settles --window-tokens.
absl::StatusOr<int> ChooseWindowTokens(std::optional<int> given, int context);

struct WindowRequest {
  int count = 0;       // at most
  int tokens = 0;      // in each, at most
  int vocab_size = 0;  // the model's, which may be less than its tokenizer's
};

// One after another, from the start.
absl::StatusOr<TokenWindows> LeadingWindows(const Corpus& corpus, const ServedModel& model,
                                            const WindowRequest& request);
// Evenly spaced over the whole corpus, and the same every time.
absl::StatusOr<TokenWindows> SpreadWindows(const Corpus& corpus, const ServedModel& model,
                                           const WindowRequest& request);

}  // namespace spillway
