#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace spillway {

// Passes a text on as it arrives, up to the first stop string. It holds back whatever could be the
// start of one. The match that ends first wins, and the longest among those, so the result does not
// depend on how the text was cut. Time is linear in the text for each stop string.
class StopMatcher {
 public:
  // No string may be empty. With `keep_match`, the stop string itself is passed on too.
  StopMatcher(const std::vector<std::string>& stops, bool keep_match);

  // Returns the text that is now safe to send. Unless `armed`, matches that end here are ignored.
  std::string Push(std::string_view text, bool armed = true) {
    return Feed(text, /*hidden=*/false, armed);
  }
  // Like Push, but the text is only matched. It is passed on only as part of a match that is kept.
  std::string PushHidden(std::string_view text, bool armed = true) {
    return Feed(text, /*hidden=*/true, armed);
  }
  // Ends the text, and returns what was held back. No match spans this point.
  std::string Flush();

  // Once true, nothing more is returned.
  [[nodiscard]] bool stopped() const { return !match_.empty(); }
  // The stop string that was found, or empty.
  [[nodiscard]] const std::string& match() const { return match_; }

 private:
  // Knuth-Morris-Pratt search for one string.
  struct Search {
    explicit Search(std::string stop);
    [[nodiscard]] size_t Extend(size_t length, char byte) const;

    std::string pattern;
    std::vector<size_t> border;  // [n]: the longest proper prefix that ends the first n bytes
    size_t matched = 0;
  };

  // Returns the length of the longest stop string that ends at this byte, or 0.
  size_t Advance(char byte);
  std::string Feed(std::string_view text, bool hidden, bool armed);
  // Drops the first `count` bytes that are held, and returns those that are not hidden.
  std::string Release(size_t count);

  std::vector<Search> searches_;
  bool keep_match_;
  std::string match_;
  std::string held_;
  std::vector<bool> hidden_;  // for each byte of held_
};

}  // namespace spillway
