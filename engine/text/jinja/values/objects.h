#pragma once

// The values that have behaviour of their own: functions, the `loop` variable and namespaces.

#include <functional>

#include "engine/text/jinja/values/value.h"

namespace spillway::jinja {

Value MakeFunction(std::function<Value(const Arguments&)> call);

// The `loop` variable while item `index` of the list is visited.
Value MakeLoop(const Value& items, size_t index);

// What namespace() returns: the only value that a template can modify.
class Namespace : public Object {
 public:
  explicit Namespace(Dict entries) : entries_(std::move(entries)) {}

  [[nodiscard]] Value Attribute(std::string_view name) const override;
  void SetAttribute(std::string_view name, const Value& value) override;

  // A namespace can refer to itself, so its creator must clear it to break the cycle.
  void Clear() { entries_.clear(); }

 private:
  Dict entries_;
};

}  // namespace spillway::jinja
