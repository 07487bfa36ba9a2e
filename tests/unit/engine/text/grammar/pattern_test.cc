#include <gtest/gtest.h>
#include <regex.h>

#include <array>
#include <random>

#include "tests/unit/engine/text/grammar/toy_grammars.h"

namespace spillway {
namespace {

// xgrammar matches these wrongly without cmake/xgrammar_patches. The first is given a large count.
constexpr std::array kNeedPatches = {"(b[ab]|a{2,}a*)*[ab]", "(ab{1,2})?", "(b{1,2}(a{1,2}|a?))?"};

std::string RandomPattern(std::mt19937& random, int depth) {
  constexpr std::array kAtoms = {"a", "b", "[ab]"};
  constexpr std::array kRepeats = {"",    "",      "",      "?",    "*",   "+",
                                   "{2}", "{1,2}", "{0,2}", "{2,}", "{0,}"};
  std::string pattern;
  for (size_t size = 1 + random() % 2; size > 0; --size) {
    if (depth > 0 && random() % 2 == 0) {
      pattern += "(" + RandomPattern(random, depth - 1);
      pattern += random() % 2 == 0 ? ")" : "|" + RandomPattern(random, depth - 1) + ")";
    } else {
      pattern += kAtoms[random() % kAtoms.size()];
    }
    pattern += kRepeats[random() % kRepeats.size()];
  }
  return pattern;
}

// xgrammar uses a counter for counts above 128. Texts this short cannot tell those from no limit.
std::string WithALargeCount(std::string pattern) {
  if (const size_t at = pattern.find(",}"); at != std::string::npos) pattern.insert(at + 1, "200");
  return pattern;
}

TEST(Pattern, MatchesWhatPosixMatches) {
  ToyGrammars toy;
  std::vector<std::string> texts = {""};
  for (size_t i = 0; texts[i].size() < 5; ++i) {
    for (const char letter : {'a', 'b'}) texts.push_back(texts[i] + letter);
  }
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const std::string body =
        trial < std::ssize(kNeedPatches) ? kNeedPatches[trial] : RandomPattern(random, 2);
    const std::string pattern = "^" + body + "$";
    regex_t posix;
    ASSERT_EQ(regcomp(&posix, pattern.c_str(), REG_EXTENDED | REG_NOSUB), 0) << pattern;
    const std::string asked = trial % 3 == 0 ? WithALargeCount(pattern) : pattern;
    const std::string quote = trial % 2 == 0 ? "" : "\"";
    const auto grammar = toy.compiler.Compile(
        quote.empty() ? RegexSpec(asked)
                      : SchemaSpec(fmt::format(R"({{"pattern": "{}"}})", asked)));
    ASSERT_TRUE(grammar.ok()) << asked << grammar.status();
    for (const std::string& text : texts) {
      ASSERT_EQ(After(*grammar, fmt::format("{0}{1}{0}", quote, text)).complete,
                regexec(&posix, text.c_str(), 0, nullptr, 0) == 0)
          << asked << " on " << quote << text;
    }
    regfree(&posix);
  }
}

TEST(Pattern, LargeCountsAreExact) {
  ToyGrammars toy;
  const auto grammar = toy.compiler.Compile(RegexSpec("a{130,140}b{129,}|ab")).value();
  for (const size_t first : {129, 130, 140, 141}) {
    for (const size_t second : {128, 129, 300}) {
      EXPECT_EQ(After(grammar, std::string(first, 'a') + std::string(second, 'b')).complete,
                first >= 130 && first <= 140 && second >= 129);
    }
  }
}

TEST(Pattern, LargeCountsInSchemasAreExact) {
  ToyGrammars toy;
  const auto grammar = toy.compiler
                           .Compile(SchemaSpec(R"({"minItems": 140, "maxItems": 150,
      "items": {"minLength": 1, "maxLength": 200}})"))
                           .value();
  for (const int items : {139, 140, 150, 151}) {
    for (const size_t length : {0, 200, 201}) {
      std::string text = "[";
      for (int i = 1; i < items; ++i) text += R"("a",)";
      EXPECT_EQ(After(grammar, text + '"' + std::string(length, 'a') + "\"]").complete,
                items >= 140 && items <= 150 && length == 200)
          << items << " of " << length;
    }
  }
}

TEST(Pattern, IntegerRangesAreExact) {
  ToyGrammars toy;
  std::mt19937 random(1);
  for (int trial = 0; trial < 20; ++trial) {
    const int low = static_cast<int>(random() % 300) - 150;
    const int high = low + static_cast<int>(random() % 1200);
    const auto grammar =
        toy.compiler
            .Compile(SchemaSpec(
                fmt::format(R"({{"type": "integer", "minimum": {}, "maximum": {}}})", low, high)))
            .value();
    for (int number = -160; number < 1400; ++number) {
      ASSERT_EQ(After(grammar, std::to_string(number)).complete, number >= low && number <= high)
          << low << " to " << high << ": " << number;
    }
  }
}

std::string RandomNumber(std::mt19937& random) {
  constexpr std::array kWholes = {"0", "1", "2", "9", "10", "12", "120"};
  constexpr std::array kFractions = {"", "", ".0", ".1", ".10", ".12", ".2", ".99"};
  constexpr std::array kExponents = {"", "", "", "e0", "e1", "E+02", "e-1", "e-02", "e-11", "e10"};
  return fmt::format("{}{}{}{}", random() % 3 == 0 ? "-" : "", kWholes[random() % kWholes.size()],
                     kFractions[random() % kFractions.size()],
                     kExponents[random() % kExponents.size()]);
}

TEST(Pattern, NumberBoundsAgreeWithStrtod) {
  ToyGrammars toy;
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    constexpr std::array kBounds = {"minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"};
    const std::string bound = RandomNumber(random);
    const std::string schema = fmt::format(R"({{"{}": {}}})", kBounds[trial % 4], bound);
    const auto grammar = toy.compiler.Compile(SchemaSpec(schema)).value();
    for (int draw = 0; draw < 200; ++draw) {
      const std::string text = draw == 0 ? bound : RandomNumber(random);
      const double excess = (std::stod(text) - std::stod(bound)) * (trial % 4 < 2 ? 1 : -1);
      ASSERT_EQ(After(grammar, text).complete, excess > 0 || (excess == 0 && trial % 2 == 0))
          << text << " for " << schema;
    }
  }
}

}  // namespace
}  // namespace spillway
