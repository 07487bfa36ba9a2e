#include "engine/text/tokenizer/bpe/merge_windows.h"

#include <algorithm>

#include "engine/text/interruption.h"
#include "engine/text/utf8.h"

namespace spillway {

// Merging a huge word at once would take tens of bytes of memory for each of its bytes. But a
// sequence of tokens is the encoding of a text exactly if each adjacent pair is the encoding of its
// own text. So each window starts a few tokens before the end of the previous one. If the first of
// those tokens comes out the same, the two encodings are joined there. If not, the window starts
// further back.
void MergeInWindows(std::string_view word, absl::FunctionRef<void(std::string_view)> merge,
                    const std::vector<MergeScratch::Token>& tokens, size_t max_ids,
                    std::vector<int32_t>& ids) {
  constexpr size_t kWindowBytes = 4096;
  constexpr size_t kOverlapTokens = 4;
  if (word.size() <= kWindowBytes) {
    merge(word);
    for (const MergeScratch::Token& token : tokens) ids.push_back(token.id);
    return;
  }
  const size_t first = ids.size();
  std::vector<int32_t> starts;  // in the word, of each id from `first` on
  std::string_view merged;
  for (size_t done = 0, overlap = kOverlapTokens; done < word.size() && ids.size() <= max_ids;) {
    size_t kept = starts.size() - std::min(overlap, starts.size());
    while (kept > 0 && starts[kept] == MergeScratch::kInsideCharacter) --kept;
    const int32_t begin = kept == 0 ? 0 : starts[kept];
    size_t end = std::min(word.size(), begin + std::max(kWindowBytes, 2 * (done - begin)));
    while (end < word.size() && IsUtf8Continuation(word[end])) ++end;
    const std::string_view window = word.substr(begin, end - begin);
    // In a run of one character, every window is the same.
    if (window != merged) merge(window);
    merged = window;
    AllowInterruption(window.size());
    if (kept > 0 && tokens.front().id != ids[first + kept]) {
      overlap *= 2;
      continue;
    }
    ids.resize(first + kept);
    starts.resize(kept);
    for (const auto [id, start] : tokens) {
      ids.push_back(id);
      starts.push_back(start == MergeScratch::kInsideCharacter ? start : begin + start);
    }
    done = end;
    overlap = kOverlapTokens;
  }
}

}  // namespace spillway
