#include "server/service/reply/stop_matcher.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace spillway {
namespace {

// Two letters make for many overlaps and near misses.
std::string RandomWord(std::mt19937& random, size_t shortest, size_t longest) {
  std::string word(shortest + random() % (longest - shortest + 1), 'a');
  for (char& letter : word) letter = random() % 2 == 0 ? 'a' : 'b';
  return word;
}

// What may be sent once `text` has arrived, found by brute force.
std::string Sendable(std::string_view text, const std::vector<std::string>& stops, bool keep_match,
                     bool& stopped) {
  for (size_t end = 1; end <= text.size(); ++end) {
    size_t match = 0;
    for (const std::string& stop : stops) {
      if (text.substr(0, end).ends_with(stop)) match = std::max(match, stop.size());
    }
    stopped = match > 0;
    if (stopped) return std::string(text.substr(0, keep_match ? end : end - match));
  }
  size_t safe = 0;
  const auto could_start = [&](const std::string& stop) {
    return stop.starts_with(text.substr(safe));
  };
  while (!std::ranges::any_of(stops, could_start)) ++safe;
  return std::string(text.substr(0, safe));
}

TEST(StopMatcher, SendsExactlyWhatIsSafeHoweverTheTextIsCut) {
  std::mt19937 random(1);
  for (int round = 0; round < 5000; ++round) {
    std::vector<std::string> stops(1 + random() % 3);
    for (std::string& stop : stops) stop = RandomWord(random, 1, 8);
    const bool keep_match = round % 4 == 0;
    StopMatcher matcher(stops, keep_match);
    std::string text;
    std::string sent;
    bool stopped = false;
    for (int token = 0; token < 12; ++token) {
      const std::string piece = RandomWord(random, 0, 4);
      text += piece;
      sent += matcher.Push(piece);
      ASSERT_EQ(sent, Sendable(text, stops, keep_match, stopped)) << "round " << round;
      ASSERT_EQ(matcher.stopped(), stopped);
    }
    ASSERT_EQ(matcher.Flush(), stopped ? "" : text.substr(sent.size()));
  }
}

TEST(StopMatcher, AMatchMayOverlapOneThatWasIgnored) {
  StopMatcher matcher({"aba"}, /*keep_match=*/false);
  EXPECT_EQ(matcher.Push("xaba", /*armed=*/false), "xab");
  EXPECT_EQ(matcher.Push("bay"), "");
  EXPECT_TRUE(matcher.stopped());
}

}  // namespace
}  // namespace spillway
