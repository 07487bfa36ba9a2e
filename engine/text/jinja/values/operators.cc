#include "engine/text/jinja/values/operators.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/text/jinja/error.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/jinja/values/containers.h"
#include "engine/text/jinja/values/printing.h"
#include "engine/text/jinja/values/strings.h"

namespace spillway::jinja {
namespace {

bool BothIntegral(const Value& left, const Value& right) {
  return left.is_integral() && right.is_integral();
}

[[noreturn]] void FailOverflow() { Fail("an integer overflows 64 bits"); }

double Divisor(const Value& value) {
  if (value.number() == 0) Fail("division by zero");
  return value.number();
}

Value Repeat(const Value& sequence, int64_t times) {
  const size_t size = sequence.is_string() ? sequence.string().size() : sequence.list().size();
  if (times <= 0 || size == 0) times = 0;
  CheckTextSize(times);
  CheckTextSize(times * size * (sequence.is_string() ? 1 : sizeof(Value)));
  Meter::Scan(times);
  TracedText text;
  List items;
  for (; times > 0; --times) {
    if (sequence.is_string()) {
      text.Append(sequence.traced());
    } else {
      items.insert(items.end(), sequence.list().begin(), sequence.list().end());
    }
  }
  return sequence.is_string() ? Value::String(std::move(text))
                              : Value::FromList(std::move(items), sequence.kind());
}

Value Subtract(const Value& left, const Value& right) {
  if (!BothIntegral(left, right)) return Value::Float(left.number() - right.number());
  int64_t difference = 0;
  if (__builtin_sub_overflow(left.integer(), right.integer(), &difference)) FailOverflow();
  return Value::Integer(difference);
}

Value Divide(const Value& left, const Value& right) {
  return Value::Float(left.number() / Divisor(right));
}

Value FloorDivide(const Value& left, const Value& right) {
  const Value exact = Subtract(left, Modulo(left, right));
  if (!BothIntegral(left, right)) return Value::Float(std::round(exact.number() / right.number()));
  return right.integer() == -1 ? Negate(exact) : Value::Integer(exact.integer() / right.integer());
}

Value Power(const Value& left, const Value& right) {
  if (!BothIntegral(left, right) || right.integer() < 0) {
    return Value::Float(std::pow(left.number(), right.number()));
  }
  Value power = Value::Integer(1);
  for (int64_t i = 0; i < right.integer(); ++i) {
    Meter::Step();
    power = Multiply(power, left);
  }
  return power;
}

Value Concatenate(const Value& left, const Value& right) {
  return Add(ToStringValue(left), ToStringValue(right));
}

bool LessOrEqual(const Value& left, const Value& right) {
  return Less(left, right) || Equal(left, right);
}

bool EqualDicts(const Dict& left, const Dict& right) {
  return left.size() == right.size() && std::ranges::all_of(left, [&](const auto& entry) {
           const Value* other = FindEntry(right, entry.first);
           return other != nullptr && Equal(entry.second, *other);
         });
}

}  // namespace

bool Equal(const Value& left, const Value& right) {
  Meter::Step();
  if (BothIntegral(left, right)) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.number() == right.number();
  if (left.kind() != right.kind()) return false;
  if (left.is_string()) {
    if (left.string().size() != right.string().size()) return false;
    Meter::Step(left.string().size() / 1024);
    return left.string() == right.string();
  }
  if (left.is_list()) return std::ranges::equal(left.list(), right.list(), Equal);
  if (left.is_dict()) return EqualDicts(left.dict(), right.dict());
  return !left.is_object() || &left.object() == &right.object();
}

bool Less(const Value& left, const Value& right) {
  Meter::Step();
  if (BothIntegral(left, right)) return left.integer() < right.integer();
  if (left.is_string()) {
    Meter::Step(left.string().size() / 1024);
    return left.string() < right.string();
  }
  if (!left.is_list()) return left.number() < right.number();
  const auto [first, second] = std::ranges::mismatch(left.list(), right.list(), Equal);
  return second != right.list().end() && (first == left.list().end() || Less(*first, *second));
}

bool Contains(const Value& container, const Value& item) {
  if (container.is_undefined()) return false;
  if (container.is_string()) return FindText(container.string(), item.string()) != SIZE_MAX;
  if (container.is_dict()) return FindEntry(container.dict(), item) != nullptr;
  return std::ranges::any_of(container.list(), [&](const Value& v) { return Equal(v, item); });
}

std::vector<size_t> SortedOrder(const List& keys, bool descending) {
  std::vector<size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) {
    return descending ? Less(keys[b], keys[a]) : Less(keys[a], keys[b]);
  });
  return order;
}

Value Add(const Value& left, const Value& right) {
  if (left.is_string()) {
    TracedText sum;
    sum.Reserve(left.string().size() + right.string().size());
    sum.Append(left.traced());
    sum.Append(right.traced());
    return Value::String(std::move(sum));
  }
  if (left.is_list()) {
    List items = left.list();
    items.insert(items.end(), right.list().begin(), right.list().end());
    return Value::FromList(std::move(items), left.kind());
  }
  if (!left.is_number()) left.Reject(right.type_name());
  if (!BothIntegral(left, right)) return Value::Float(left.number() + right.number());
  int64_t sum = 0;
  if (__builtin_add_overflow(left.integer(), right.integer(), &sum)) FailOverflow();
  return Value::Integer(sum);
}

Value Multiply(const Value& left, const Value& right) {
  if (left.is_string() || left.is_list()) return Repeat(left, right.integer());
  if (right.is_string() || right.is_list()) return Repeat(right, left.integer());
  if (!BothIntegral(left, right)) return Value::Float(left.number() * right.number());
  int64_t product = 0;
  if (__builtin_mul_overflow(left.integer(), right.integer(), &product)) FailOverflow();
  return Value::Integer(product);
}

// The remainder takes the divisor's sign.
Value Modulo(const Value& left, const Value& right) {
  if (left.is_string()) {
    const bool several = right.kind() == Value::Kind::kTuple;
    return Value::String(FormatWithPercents(left.traced(), several ? right.list() : List{right}));
  }
  const double divisor = Divisor(right);
  const Value remainder = BothIntegral(left, right)
                              ? Value::Integer(divisor == -1 ? 0 : left.integer() % right.integer())
                              : Value::Float(std::fmod(left.number(), divisor));
  const bool wrong_sign = remainder.truthy() && (remainder.number() < 0) != (divisor < 0);
  return wrong_sign ? Add(remainder, right) : remainder;
}

Value Negate(const Value& value) {
  return value.is_integral() ? Subtract(Value::Integer(0), value) : Value::Float(-value.number());
}

BinaryOperator FindOperator(std::string_view symbol) {
  using V = const Value&;
  static constexpr std::pair<std::string_view, BinaryOperator> kOperators[] = {
      {"+", Add},
      {"-", Subtract},
      {"*", Multiply},
      {"/", Divide},
      {"//", FloorDivide},
      {"%", Modulo},
      {"**", Power},
      {"~", Concatenate},
      {"==", [](V a, V b) { return Value::Bool(Equal(a, b)); }},
      {"!=", [](V a, V b) { return Value::Bool(!Equal(a, b)); }},
      {"<", [](V a, V b) { return Value::Bool(Less(a, b)); }},
      {">", [](V a, V b) { return Value::Bool(Less(b, a)); }},
      {"<=", [](V a, V b) { return Value::Bool(LessOrEqual(a, b)); }},
      {">=", [](V a, V b) { return Value::Bool(LessOrEqual(b, a)); }},
      {"in", [](V a, V b) { return Value::Bool(Contains(b, a)); }},
      {"not in", [](V a, V b) { return Value::Bool(!Contains(b, a)); }},
  };
  for (const auto& [name, apply] : kOperators) {
    if (name == symbol) return apply;
  }
  return nullptr;
}

}  // namespace spillway::jinja
