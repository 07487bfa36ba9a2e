#pragma once

// Python's comparisons and arithmetic. Integers have 64 bits, and overflow is an Error.

#include <string_view>
#include <vector>

#include "engine/text/jinja/values/value.h"

namespace spillway::jinja {

using BinaryOperator = Value (*)(const Value& left, const Value& right);

// By symbol, such as "//", "<=" or "not in". Null for any other.
BinaryOperator FindOperator(std::string_view symbol);

bool Equal(const Value& left, const Value& right);
bool Less(const Value& left, const Value& right);
bool Contains(const Value& container, const Value& item);

// The indices of the keys after a stable sort.
std::vector<size_t> SortedOrder(const List& keys, bool descending);

Value Add(const Value& left, const Value& right);
Value Multiply(const Value& left, const Value& right);
Value Modulo(const Value& left, const Value& right);
Value Negate(const Value& value);

}  // namespace spillway::jinja
