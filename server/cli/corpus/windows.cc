#include "server/cli/corpus/windows.h"

#include <algorithm>
#include <span>

#include "server/cli/corpus/token_reader.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

// With this many bytes for each token wanted, each window can be filled from its own range of the
// file.
constexpr size_t kBytesWorthSampling = 16;

void CutIntoWindows(std::span<const int32_t> tokens, const TokenIds& prefix, size_t length,
                    TokenWindows& windows) {
  while (!tokens.empty()) {
    if (std::ranges::equal(tokens.first(std::min(tokens.size(), prefix.size())), prefix)) {
      tokens = tokens.subspan(prefix.size());
    }
    const size_t taken = std::min(tokens.size(), length - prefix.size());
    TokenIds window = prefix;
    window.insert(window.end(), tokens.begin(), tokens.begin() + static_cast<ptrdiff_t>(taken));
    tokens = tokens.subspan(taken);
    if (taken > 0 && window.size() > 1) windows.push_back(std::move(window));
  }
}

// Up to `most` windows from the start of each of `ranges` equal parts of the corpus.
absl::StatusOr<TokenWindows> ReadWindows(const Corpus& corpus, const ServedModel& model,
                                         size_t length, size_t ranges, size_t most) {
  SPILLWAY_ASSIGN_OR_RETURN(const TokenIds prefix, PromptPrefix(*model.tokenizer));
  if (prefix.size() >= length) {
    return InvalidArgument("this model's prompts open with {} tokens; raise --window-tokens",
                           prefix.size());
  }
  TokenReader reader(corpus, model, prefix);
  TokenWindows windows;
  for (size_t index = 0; index < ranges; ++index) {
    SPILLWAY_ASSIGN_OR_RETURN(const TokenIds tokens,
                              reader.Read(corpus.size() * index / ranges,
                                          corpus.size() * (index + 1) / ranges, most * length));
    const size_t limit = windows.size() + most;
    CutIntoWindows(tokens, prefix, length, windows);
    windows.resize(std::min(windows.size(), limit));
  }
  SPILLWAY_RETURN_IF_ERROR(corpus.CheckUnchanged());
  if (windows.empty()) return corpus.Error("has fewer than two tokens; give more text");
  return windows;
}

absl::Status CheckVocabulary(const TokenWindows& windows, const Corpus& corpus,
                             const Tokenizer& tokenizer, int vocab_size) {
  for (const TokenIds& window : windows) {
    const int32_t highest = std::ranges::max(window);
    if (highest < vocab_size) continue;
    return corpus.Error(
        fmt::format("has the token {} (id {}), but the model has only {} tokens; take it out, or "
                    "use the model's own tokenizer",
                    Printable(tokenizer.TokenText(highest)), highest, vocab_size));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int> ChooseWindowTokens(std::optional<int> given, int context) {
  if (given.value_or(0) > context) {
    return InvalidArgument("--window-tokens is more than the context; use {} or less", context);
  }
  return given.value_or(std::min(kDefaultWindowTokens, context));
}

absl::StatusOr<TokenWindows> LeadingWindows(const Corpus& corpus, const ServedModel& model,
                                            const WindowRequest& request) {
  SPILLWAY_ASSIGN_OR_RETURN(TokenWindows windows,
                            ReadWindows(corpus, model, request.tokens, 1, request.count));
  SPILLWAY_RETURN_IF_ERROR(CheckVocabulary(windows, corpus, *model.tokenizer, request.vocab_size));
  return windows;
}

absl::StatusOr<TokenWindows> SpreadWindows(const Corpus& corpus, const ServedModel& model,
                                           const WindowRequest& request) {
  const size_t count = request.count;
  const bool sampled = corpus.size() > std::max(kMiB, kBytesWorthSampling * count * request.tokens);
  SPILLWAY_ASSIGN_OR_RETURN(
      TokenWindows windows,
      ReadWindows(corpus, model, request.tokens, sampled ? count : 1, sampled ? 1 : INT32_MAX));
  if (windows.size() > count) {
    TokenWindows chosen(count);
    for (size_t index = 0; index < count; ++index) {
      chosen[index] = std::move(windows[index * windows.size() / count]);
    }
    windows = std::move(chosen);
  }
  SPILLWAY_RETURN_IF_ERROR(CheckVocabulary(windows, corpus, *model.tokenizer, request.vocab_size));
  return windows;
}

}  // namespace spillway
