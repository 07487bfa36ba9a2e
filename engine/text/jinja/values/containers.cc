#include "engine/text/jinja/values/containers.h"

#include <algorithm>

#include "engine/text/jinja/error.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/jinja/values/operators.h"
#include "engine/text/jinja/values/strings.h"
#include "engine/text/utf8.h"

namespace spillway::jinja {
namespace {

struct SliceIndices {
  int64_t first;
  int64_t step;
  int64_t count;
};

SliceIndices ResolveSlice(int64_t length, const Value& start, const Value& stop, int64_t step) {
  if (step == 0) Fail("a slice's step is zero");
  step = std::clamp(step, -length - 1, length + 1);
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + length;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.is_absent()) return fallback;
    const int64_t index = bound.integer();
    return std::clamp(index < 0 ? index + length : index, lowest, highest);
  };
  const int64_t first = resolve(start, step > 0 ? lowest : highest);
  const int64_t end = resolve(stop, step > 0 ? highest : lowest);
  const int64_t distance = step > 0 ? end - first : first - end;
  return {first, step, distance <= 0 ? 0 : ((distance - 1) / std::abs(step)) + 1};
}

Value SliceString(const TracedText& source, SliceIndices slice) {
  const std::string_view text = source.str();
  TracedText sliced;
  size_t position = 0;
  int64_t index = 0;
  for (int64_t i = 0; i < slice.count; ++i) {
    const int64_t wanted = slice.first + (i * slice.step);
    for (; index < wanted; ++index) NextCodePoint(text, position);
    for (; index > wanted; --index) PreviousCodePoint(text, position);
    size_t next = position;
    NextCodePoint(text, next);
    AppendPart(sliced, source, text.substr(position, next - position));
  }
  return Value::String(std::move(sliced));
}

}  // namespace

const Value* FindEntry(const Dict& entries, const Value& key) {
  for (const auto& [candidate, value] : entries) {
    if (Equal(candidate, key)) return &value;
  }
  return nullptr;
}

void SetEntry(Dict& entries, const Value& key, const Value& value) {
  for (auto& [candidate, old] : entries) {
    if (!Equal(candidate, key)) continue;
    old = value;
    return;
  }
  entries.emplace_back(key, value);
}

Value GetItem(const Value& container, const Value& key) {
  if (container.is_undefined()) container.Reject("a value with items");
  if (container.is_dict()) {
    if (const Value* value = FindEntry(container.dict(), key)) return *value;
  } else if (container.is_object() && key.is_string()) {
    return container.object().Attribute(key.string());
  } else if (key.is_integral() && (container.is_list() || container.is_string())) {
    const int64_t length = LengthOf(container);
    const int64_t index = key.integer() < 0 ? key.integer() + length : key.integer();
    if (index < 0 || index >= length) return Value::Undefined(fmt::format("[{}]", key.integer()));
    if (container.is_list()) return container.list()[index];
    return SliceString(container.traced(), {.first = index, .step = 1, .count = 1});
  }
  return key.is_string() ? Value::Undefined(key.string()) : Value();
}

Value GetSlice(const Value& sequence, const Value& start, const Value& stop, const Value& step) {
  const SliceIndices slice =
      ResolveSlice(LengthOf(sequence), start, stop, step.is_absent() ? 1 : step.integer());
  if (sequence.is_string()) return SliceString(sequence.traced(), slice);
  const List& items = sequence.list();
  List sliced;
  for (int64_t i = 0; i < slice.count; ++i) sliced.push_back(items[slice.first + (i * slice.step)]);
  return Value::FromList(std::move(sliced), sequence.kind());
}

int64_t LengthOf(const Value& container) {
  if (container.is_undefined()) return 0;
  if (container.is_string()) return CountCharacters(container.string());
  return container.is_dict() ? std::ssize(container.dict()) : std::ssize(container.list());
}

Value ItemsOf(const Value& iterable) {
  if (iterable.is_list()) return iterable;
  List items;
  if (iterable.is_dict()) {
    for (const auto& [key, value] : iterable.dict()) items.push_back(key);
  } else if (iterable.is_string()) {
    const std::string_view text = iterable.string();
    for (size_t position = 0; position < text.size();) {
      const size_t start = position;
      NextCodePoint(text, position);
      items.push_back(iterable.Substring(text.substr(start, position - start)));
    }
  } else if (!iterable.is_undefined()) {
    iterable.Reject("a list");
  }
  return Value::FromList(std::move(items));
}

List PairsOf(const Dict& entries) {
  List pairs;
  for (const auto& [key, value] : entries) {
    pairs.push_back(Value::FromList({key, value}, Value::Kind::kTuple));
  }
  return pairs;
}

}  // namespace spillway::jinja
