#include "engine/text/jinja/values/value.h"

#include <algorithm>
#include <array>
#include <bit>

#include "engine/text/jinja/error.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/jinja/values/containers.h"

namespace spillway::jinja {
namespace {

class Function : public Object {
 public:
  explicit Function(std::function<Value(const Arguments&)> call) : call_(std::move(call)) {}

  Value Call(const Arguments& arguments) override { return call_(arguments); }

 private:
  std::function<Value(const Arguments&)> call_;
};

class Loop : public Object {
 public:
  Loop(Value items, size_t index) : items_(std::move(items)), index_(static_cast<int64_t>(index)) {}

  [[nodiscard]] Value Attribute(std::string_view name) const override {
    const List& items = items_.list();
    const int64_t remaining = std::ssize(items) - index_ - 1;
    if (name == "index0") return Value::Integer(index_);
    if (name == "index") return Value::Integer(index_ + 1);
    if (name == "first") return Value::Bool(index_ == 0);
    if (name == "last") return Value::Bool(remaining == 0);
    if (name == "length") return Value::Integer(std::ssize(items));
    if (name == "revindex0") return Value::Integer(remaining);
    if (name == "revindex") return Value::Integer(remaining + 1);
    if (name == "previtem" && index_ > 0) return items[index_ - 1];
    if (name == "nextitem" && remaining > 0) return items[index_ + 1];
    if (name != "cycle") return Value::Undefined(name);
    return MakeFunction([index = index_](const Arguments& arguments) {
      if (arguments.positional.empty()) Fail("loop.cycle needs arguments");
      return arguments.positional[index % arguments.positional.size()];
    });
  }

 private:
  Value items_;
  int64_t index_;
};

}  // namespace

Value::Value(Kind kind, std::shared_ptr<void> contents, int depth)
    : kind_(kind), depth_(depth), contents_(std::move(contents)) {
  CheckDepth(depth, kMaxNesting);
}

Value Value::Undefined(std::string_view name) {
  Value value = String(name);
  value.kind_ = Kind::kUndefined;
  return value;
}

Value Value::None() { return {Kind::kNone, nullptr}; }

Value Value::Bool(bool truth) {
  Value value = Integer(truth ? 1 : 0);
  value.kind_ = Kind::kBool;
  return value;
}

Value Value::Integer(int64_t integer) {
  Value value;
  value.kind_ = Kind::kInteger;
  value.scalar_ = integer;
  return value;
}

Value Value::Float(double real) {
  Value value = Integer(std::bit_cast<int64_t>(real));
  value.kind_ = Kind::kFloat;
  return value;
}

Value Value::String(std::string_view text) {
  return String(TracedText(std::string(text), Origin::kTemplate));
}

Value Value::String(TracedText text) {
  CheckTextSize(text.size());
  Meter::Allocate(sizeof(Value) + sizeof(TracedText) + text.bytes());
  return {Kind::kString, std::make_shared<TracedText>(std::move(text))};
}

Value Value::FromList(List items, Kind kind) {
  Meter::Allocate((items.size() + 1) * sizeof(Value));
  int depth = 0;
  for (const Value& item : items) depth = std::max(depth, item.depth_);
  return {kind, std::make_shared<List>(std::move(items)), depth + 1};
}

Value Value::FromDict(Dict entries) {
  Meter::Allocate((entries.size() + 1) * 2 * sizeof(Value));
  int depth = 0;
  for (const auto& [key, value] : entries) depth = std::max({depth, key.depth_, value.depth_});
  return {Kind::kDict, std::make_shared<Dict>(std::move(entries)), depth + 1};
}

Value Value::FromObject(std::shared_ptr<Object> object, int depth) {
  return {Kind::kObject, std::move(object), depth + 1};
}

int64_t Value::integer() const {
  if (!is_integral()) Reject("an integer");
  return scalar_;
}

double Value::number() const {
  if (!is_number()) Reject("a number");
  return is_integral() ? static_cast<double>(scalar_) : std::bit_cast<double>(scalar_);
}

const TracedText& Value::traced() const {
  if (!is_string()) Reject("a string");
  return *static_cast<const TracedText*>(contents_.get());
}

const List& Value::list() const {
  if (!is_list()) Reject("a list");
  return *static_cast<const List*>(contents_.get());
}

const Dict& Value::dict() const {
  if (!is_dict()) Reject("a mapping");
  return *static_cast<const Dict*>(contents_.get());
}

Object& Value::object() const {
  if (!is_object()) Reject("a function or namespace");
  return *static_cast<Object*>(contents_.get());
}

bool Value::truthy() const {
  if (is_number()) return number() != 0;
  if (is_string()) return !string().empty();
  if (is_list()) return kind_ == Kind::kGenerator || !list().empty();
  if (is_dict()) return !dict().empty();
  return is_object();
}

std::string_view Value::type_name() const {
  static constexpr std::array<std::string_view, 11> kNames = {
      "undefined", "none",    "a boolean",   "an integer", "a float",  "a string",
      "a list",    "a tuple", "a generator", "a mapping",  "an object"};
  return kNames[static_cast<size_t>(kind_)];
}

void Value::Reject(std::string_view expected) const {
  if (is_undefined() && contents_ != nullptr) {
    Fail("'{}' is undefined", static_cast<const TracedText*>(contents_.get())->str());
  }
  Fail("expected {} but found {}", expected, type_name());
}

Value Object::Attribute(std::string_view name) const { return Value::Undefined(name); }

void Object::SetAttribute(std::string_view name, const Value& /*value*/) {
  Fail("cannot set '{}' on anything but a namespace", name);
}

Value Object::Call(const Arguments& /*arguments*/) { Fail("the object is not callable"); }

const Value* Arguments::Find(size_t position, std::string_view name) const {
  if (position < positional.size()) return &positional[position];
  Meter::Step(named.size());
  for (const auto& [key, value] : named) {
    if (key == name) return &value;
  }
  return nullptr;
}

Value Arguments::Get(size_t position, std::string_view name, const Value& fallback) const {
  const Value* given = Find(position, name);
  return given == nullptr ? fallback : *given;
}

Arguments Arguments::After(size_t count) const {
  const auto dropped = static_cast<ptrdiff_t>(std::min(count, positional.size()));
  return {List(positional.begin() + dropped, positional.end()), named};
}

Value MakeFunction(std::function<Value(const Arguments&)> call) {
  Meter::Allocate(sizeof(Function));
  return Value::FromObject(std::make_shared<Function>(std::move(call)));
}

Value MakeLoop(const Value& items, size_t index) {
  return Value::FromObject(std::make_shared<Loop>(items, index), items.depth());
}

Value Namespace::Attribute(std::string_view name) const {
  Meter::Step(entries_.size() / 8);
  for (const auto& [key, value] : entries_) {
    if (key.is_string() && key.string() == name) return value;
  }
  return Value::Undefined(name);
}

void Namespace::SetAttribute(std::string_view name, const Value& value) {
  SetEntry(entries_, Value::String(name), value);
}

}  // namespace spillway::jinja
