#include "engine/text/jinja/values/objects.h"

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
