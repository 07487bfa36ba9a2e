#include "server/service/reply/stop_matcher.h"

#include <algorithm>
#include <utility>

namespace spillway {

StopMatcher::Search::Search(std::string stop)
    : pattern(std::move(stop)), border(pattern.size() + 1) {
  for (size_t i = 1; i < pattern.size(); ++i) border[i + 1] = Extend(border[i], pattern[i]);
}

size_t StopMatcher::Search::Extend(size_t length, char byte) const {
  while (length > 0 && pattern[length] != byte) length = border[length];
  return pattern[length] == byte ? length + 1 : 0;
}

StopMatcher::StopMatcher(const std::vector<std::string>& stops, bool keep_match)
    : searches_(stops.begin(), stops.end()), keep_match_(keep_match) {}

size_t StopMatcher::Advance(char byte) {
  size_t longest = 0;
  for (Search& search : searches_) {
    search.matched = search.Extend(search.matched, byte);
    if (search.matched == search.pattern.size()) {
      longest = std::max(longest, search.matched);
      search.matched = search.border[search.matched];
    }
  }
  return longest;
}

std::string StopMatcher::Feed(std::string_view text, bool hidden, bool armed) {
  if (stopped()) return {};
  for (const char byte : text) {
    held_ += byte;
    hidden_.push_back(hidden);
    if (const size_t match = Advance(byte); match > 0 && armed) {
      std::string last = Release(held_.size() - match);
      match_ = held_;
      if (keep_match_) last += match_;
      Flush();
      return last;
    }
  }
  size_t partial_match = 0;
  for (const Search& search : searches_) partial_match = std::max(partial_match, search.matched);
  return Release(held_.size() - partial_match);
}

std::string StopMatcher::Release(size_t count) {
  std::string shown;
  for (size_t i = 0; i < count; ++i) {
    if (!hidden_[i]) shown += held_[i];
  }
  held_.erase(0, count);
  hidden_.erase(hidden_.begin(), hidden_.begin() + static_cast<ptrdiff_t>(count));
  return shown;
}

std::string StopMatcher::Flush() {
  for (Search& search : searches_) search.matched = 0;
  return Release(held_.size());
}

}  // namespace spillway
