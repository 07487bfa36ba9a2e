#pragma once

// Turns a schema's numeric keywords, such as `minimum`, into regexes over a number's text.
//
// Clients read a number without a fraction or an exponent exactly, and round any other to a double.
// A text matches if the value that they read satisfies the keyword.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "engine/text/grammar/regex/schema_pattern.h"
#include "engine/text/grammar/schema/document.h"

namespace spillway {

class NumberRegexes {
 public:
  explicit NumberRegexes(RegexPool& pool);

  [[nodiscard]] Regex any() const { return any_; }
  // The texts that can be compared with a bound. No regex can compare every placement of the point
  // before an exponent, but every number has at least one text here. The results of the methods
  // below are subsets of this.
  [[nodiscard]] Regex comparable() const { return comparable_; }

  Regex Within(const NumberBound& bound, Validation validation);
  Regex Multiples(int32_t factor, Validation validation);
  Regex Equal(const Schema& number, Validation validation);

 private:
  // The value is digits[0].digits[1]... times ten to the exponent. There are no trailing zeros, and
  // zero has no digits.
  struct Decimal {
    bool negative = false;
    std::string digits;
    int exponent = 0;
  };

  static Decimal ParseDecimal(std::string_view text);
  Regex SurelyWithin(const NumberBound& bound);
  Regex Beyond(const Decimal& bound, bool above, bool or_equal);
  // The remaining methods match texts without a sign.
  Regex Above(const Decimal& bound, bool or_equal);
  Regex PlainAbove(const Decimal& bound, bool or_equal);
  Regex IntegerAbove(std::string_view digits, Regex after_equal, Regex after_larger);
  Regex ExponentFrom(int min);

  RegexPool& pool_;
  const Regex digit_;
  const Regex fraction_;  // optional
  const Regex integer_;
  std::map<int, Regex> mantissas_;  // by the power of ten of their first digit
  Regex comparable_;
  Regex any_;
};

}  // namespace spillway
