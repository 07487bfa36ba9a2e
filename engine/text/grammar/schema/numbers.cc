#include "engine/text/grammar/schema/numbers.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace spillway {
namespace {

constexpr double kLargestDouble = std::numeric_limits<double>::max();

// The next double up or down. It stays finite, since nothing larger is ever written.
double Neighbour(double value, bool above) {
  return std::nextafter(value, above ? kLargestDouble : -kLargestDouble);
}

}  // namespace

NumberRegexes::NumberRegexes(RegexPool& pool)
    : pool_(pool),
      digit_(pool.Range('0', '9')),
      fraction_(BuiltInRegex(pool, R"((\.\d+)?)")),
      integer_(BuiltInRegex(pool, R"(-?(0|[1-9]\d*))")),
      mantissas_{{-1, BuiltInRegex(pool, R"(0\.[1-9]\d*)")},
                 {0, BuiltInRegex(pool, R"([1-9](\.\d+)?)")},
                 {1, BuiltInRegex(pool, R"([1-9]\d(\.\d+)?)")},
                 {2, BuiltInRegex(pool, R"([1-9]\d\d(\.\d+)?)")}} {
  // With a larger exponent a number might be read as infinity.
  const Regex scientific = BuiltInRegex(
      pool, R"(-?(0(\.0+)?|0\.[1-9]\d*|[1-9]\d{0,2}(\.\d+)?)[eE](-\d{1,3}|\+?([0-2]?\d)?\d))"
            R"(|-?[1-9](\.\d+)?[eE]\+?30[0-7]|-?1(\.([0-6]\d*|7))?[eE]\+?308)");
  const Regex plain = pool.Concat(integer_, fraction_);
  comparable_ = pool.Or({plain, scientific});
  any_ = pool.Or({comparable_, pool.Concat(plain, BuiltInRegex(pool, R"([eE][+-]?\d\d?)"))});
}

NumberRegexes::Decimal NumberRegexes::ParseDecimal(std::string_view text) {
  Decimal decimal{.negative = text.starts_with('-')};
  if (decimal.negative) text.remove_prefix(1);
  if (const size_t mark = text.find('e'); mark != std::string_view::npos) {
    decimal.exponent = std::stoi(std::string(text.substr(mark + 1)));
    text = text.substr(0, mark);
  }
  decimal.exponent += static_cast<int>(std::min(text.find('.'), text.size())) - 1;
  for (const char digit : text) {
    if (digit == '0' && decimal.digits.empty()) {
      --decimal.exponent;
    } else if (digit != '.') {
      decimal.digits += digit;
    }
  }
  decimal.digits.erase(decimal.digits.find_last_not_of('0') + 1);
  return decimal.digits.empty() ? Decimal{} : decimal;
}

Regex NumberRegexes::IntegerAbove(std::string_view digits, Regex after_equal, Regex after_larger) {
  const auto size = static_cast<int32_t>(digits.size());
  Regex as_long = after_equal;
  for (int32_t i = size; i-- > 0;) {
    const Regex others = pool_.Repeat(digit_, size - 1 - i, size - 1 - i);
    as_long = pool_.Or({pool_.Concat({pool_.Range(digits[i] + 1, '9'), others, after_larger}),
                        pool_.Concat(pool_.Range(digits[i], digits[i]), as_long)});
  }
  return pool_.Or(
      {as_long, pool_.Concat({pool_.Range('1', '9'), pool_.Repeat(digit_, size), after_larger})});
}

Regex NumberRegexes::PlainAbove(const Decimal& bound, bool or_equal) {
  std::string whole = "0";
  std::string fraction = std::string(std::max(-bound.exponent - 1, 0), '0') + bound.digits;
  if (bound.exponent >= 0) {
    whole = bound.digits;
    whole.resize(bound.exponent + 1, '0');
    fraction.erase(0, whole.size());
  }
  const Regex more = pool_.Repeat(digit_, 0);
  Regex larger = more;
  if (!or_equal) {
    larger = pool_.Concat({pool_.Repeat(pool_.Literal("0"), 0), pool_.Range('1', '9'), more});
  }
  for (size_t i = fraction.size(); i-- > 0;) {
    larger = pool_.Or({pool_.Concat(pool_.Range(fraction[i] + 1, '9'), more),
                       pool_.Concat(pool_.Range(fraction[i], fraction[i]), larger)});
  }
  larger = pool_.Concat(pool_.Literal("."), larger);
  return IntegerAbove(whole, or_equal && fraction.empty() ? fraction_ : larger, fraction_);
}

Regex NumberRegexes::ExponentFrom(int min) {
  const Regex zeros = pool_.Repeat(pool_.Literal("0"), 0);
  const Regex digits = pool_.Repeat(digit_, 1);
  const auto above = [&](int size) {
    return pool_.Concat(zeros, IntegerAbove(std::to_string(size), kEmptySet, kEmptyString));
  };
  const Regex plus = pool_.Maybe(pool_.Literal("+"));
  if (min > 0) return pool_.Concat(plus, above(min - 1));
  const Regex small = pool_.And({digits, pool_.Not(above(-min))});
  return pool_.Or({pool_.Concat(plus, digits), pool_.Concat(pool_.Literal("-"), small)});
}

Regex NumberRegexes::Above(const Decimal& bound, bool or_equal) {
  const bool zero = bound.digits.empty();
  if (zero && or_equal) return pool_.Concat(digit_, kAnyString);
  const Regex mark = pool_.Chars({{'E', 'E'}, {'e', 'e'}});
  std::vector<Regex> forms = {PlainAbove(bound, or_equal)};
  for (const auto& [power, mantissa] : mantissas_) {
    const int equal = bound.exponent - power;
    forms.push_back(pool_.Concat({mantissa, mark, zero ? kAnyString : ExponentFrom(equal + 1)}));
    if (zero) continue;
    const Regex larger = PlainAbove({.digits = bound.digits, .exponent = power}, or_equal);
    forms.push_back(pool_.Concat({pool_.And({mantissa, larger}), mark, ExponentFrom(equal)}));
  }
  return pool_.Or(forms);
}

Regex NumberRegexes::Beyond(const Decimal& bound, bool above, bool or_equal) {
  const Regex minus = pool_.Literal("-");
  const bool away_from_zero = bound.digits.empty() ? !or_equal : above != bound.negative;
  if (away_from_zero) return pool_.Concat(above ? kEmptyString : minus, Above(bound, or_equal));
  return pool_.Not(pool_.Concat(above ? minus : kEmptyString, Above(bound, !or_equal)));
}

Regex NumberRegexes::SurelyWithin(const NumberBound& bound) {
  const auto& [value, above, exclusive] = bound;
  auto rounded = value->get<double>();
  // The JSON parser may have rounded a bound this large, in either direction.
  const bool inexact = std::abs(rounded) >= (value->is_number_float() ? 0x1p63 : 0x1p53);
  if (inexact) rounded = Neighbour(rounded, above);
  std::string exact = value->dump();
  if (value->is_number_float() && std::abs(rounded) >= 0x1p53) {
    exact = fmt::format("{:.0f}", rounded);
  }
  // Rounding is monotonic, so a text beyond a double's shortest decimal form is read as at least
  // that double.
  if (exclusive) rounded = Neighbour(rounded, above);
  const Regex as_double = Beyond(ParseDecimal(fmt::format("{}", rounded)), above, true);
  return pool_.Or({pool_.And({integer_, Beyond(ParseDecimal(exact), above, !exclusive)}),
                   pool_.And({comparable_, pool_.Not(integer_), as_double})});
}

Regex NumberRegexes::Within(const NumberBound& bound, Validation validation) {
  if (validation == Validation::kStrict) return SurelyWithin(bound);
  const Regex outside = SurelyWithin({bound.value, !bound.is_minimum, !bound.exclusive});
  return pool_.And({comparable_, pool_.Not(outside)});
}

Regex NumberRegexes::Multiples(int32_t factor, Validation validation) {
  const Regex digits = pool_.Concat(pool_.Maybe(pool_.Literal("-")), pool_.Multiples(factor));
  const Regex multiples = factor == 1 ? integer_ : pool_.And({integer_, digits});
  if (validation == Validation::kStrict) return multiples;
  // A fraction with few enough digits cannot be rounded to an integer.
  const Regex fractions = BuiltInRegex(
      pool_, R"(-?((?=.{1,16}$)\d+\.\d*[1-9]\d*|[1-9](\.\d{1,14})?[eE]-0?([1-9]|[1-9]\d)))");
  return pool_.Or(
      {multiples, pool_.And({comparable_, pool_.Not(pool_.Or({integer_, fractions}))})});
}

Regex NumberRegexes::Equal(const Schema& number, Validation validation) {
  if (validation == Validation::kLenient) {
    return pool_.And({Within({.value = &number, .is_minimum = true}, validation),
                      Within({.value = &number, .is_minimum = false}, validation)});
  }
  const Regex as_given = pool_.Literal(number.dump());
  const auto value = number.get<double>();
  if (!number.is_number_float() || value != std::trunc(value)) return as_given;
  return pool_.Or({as_given, pool_.Literal(std::to_string(static_cast<int64_t>(value)))});
}

}  // namespace spillway
