#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace spillway {

// Every prefix that a fake engine was ever offered, in whole pages, and how many slots hold each.
class FakePrefixes {
 public:
  explicit FakePrefixes(int page_tokens) : page_tokens_(page_tokens) {}

  // Tokens in pages that some slot holds, each counted once.
  [[nodiscard]] int held_tokens() const { return held_pages_ * page_tokens_; }

  [[nodiscard]] int Match(std::span<const int32_t> tokens, bool held_only) const {
    int matched = 0;
    for (int end = page_tokens_; end <= std::ssize(tokens); end += page_tokens_) {
      const auto found = holders_.find({tokens.begin(), tokens.begin() + end});
      if (found == holders_.end() || (held_only && found->second == 0)) break;
      matched = end;
    }
    return matched;
  }

  // Adds `change` holders to each page of `tokens` after the first `skipped` tokens.
  void Hold(std::span<const int32_t> tokens, int skipped, int change) {
    for (int end = skipped + page_tokens_; end <= std::ssize(tokens); end += page_tokens_) {
      int& holders = holders_[{tokens.begin(), tokens.begin() + end}];
      held_pages_ += std::min(holders + change, 1) - std::min(holders, 1);
      holders += change;
    }
  }

 private:
  int page_tokens_;
  std::map<std::vector<int32_t>, int> holders_;
  int held_pages_ = 0;
};

}  // namespace spillway
