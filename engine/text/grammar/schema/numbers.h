#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "engine/text/grammar/regex/search.h"
#include "engine/text/grammar/schema/document.h"

namespace spillway {

// Sets of JSON numbers, as regexes for their texts.
//
// Clients read a text without a fraction or an exponent exactly, and round any other to a double.
// A text is in a set if what they read is.
class NumberRegexes {
 public:
  explicit NumberRegexes(RegexPool& pool);

  [[nodiscard]] Regex any() const { return any_; }
  // The texts that can be compared with a bound. No regex can do that for every way to place the
  // point before an exponent, but every number has a text here. All the sets below lie within it.
  [[nodiscard]] Regex comparable() const { return comparable_; }

  Regex Within(const NumberBound& bound, Reading reading);
  Regex Multiples(int32_t factor, Reading reading);
  Regex Equal(const Schema& number, Reading reading);

 private:
  // digits[0].digits[1]... times ten to the exponent. Zero has no digits, and none ends in 0.
  struct Decimal {
    bool negative = false;
    std::string digits;
    int exponent = 0;
  };

  static Decimal ParseDecimal(std::string_view text);
  Regex SurelyWithin(const NumberBound& bound);
  Regex Beyond(const Decimal& bound, bool above, bool or_equal);
  // The rest are about texts without a sign.
  Regex Above(const Decimal& bound, bool or_equal);
  Regex PlainAbove(const Decimal& bound, bool or_equal);
  Regex IntegerAbove(std::string_view digits, Regex after_equal, Regex after_larger);
  Regex ExponentFrom(int least);

  RegexPool& pool_;
  const Regex digit_;
  const Regex fraction_;  // or none
  const Regex integer_;
  std::map<int, Regex> mantissas_;  // by the power of ten of their first digit
  Regex comparable_;
  Regex any_;
};

}  // namespace spillway
