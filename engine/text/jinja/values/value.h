#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/text/traced_text.h"

namespace spillway::jinja {

class Object;
class Value;
struct Arguments;

using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;  // in insertion order

// A Python value. Copies share their contents, which are immutable as in Jinja2's sandbox.
// Accessors throw Error for a value of another kind.
class Value {
 public:
  enum class Kind : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInteger,
    kFloat,
    kString,
    kList,
    kTuple,
    kGenerator,  // the result of `select` or `map`, which is true even when empty
    kDict,
    kObject,
  };

  Value() = default;
  // `name` is what the template asked for.
  static Value Undefined(std::string_view name);
  static Value None();
  static Value Bool(bool truth);
  static Value Integer(int64_t integer);
  static Value Float(double real);
  // Both take valid UTF-8. The first is only for the template's own text. Text that is derived from
  // another string must use the second, or it would lose its origin.
  static Value String(std::string_view text);
  static Value String(TracedText text);
  static Value FromList(List items, Kind kind = Kind::kList);
  static Value FromDict(Dict entries);  // the keys are distinct
  // `depth` is that of the deepest value that the object keeps alive.
  static Value FromObject(std::shared_ptr<Object> object, int depth = 0);

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool is_undefined() const { return kind_ == Kind::kUndefined; }
  [[nodiscard]] bool is_none() const { return kind_ == Kind::kNone; }
  [[nodiscard]] bool is_absent() const { return is_undefined() || is_none(); }
  [[nodiscard]] bool is_integral() const { return kind_ == Kind::kBool || kind_ == Kind::kInteger; }
  [[nodiscard]] bool is_number() const { return is_integral() || kind_ == Kind::kFloat; }
  [[nodiscard]] bool is_string() const { return kind_ == Kind::kString; }
  [[nodiscard]] bool is_list() const { return kind_ >= Kind::kList && kind_ <= Kind::kGenerator; }
  [[nodiscard]] bool is_dict() const { return kind_ == Kind::kDict; }
  [[nodiscard]] bool is_object() const { return kind_ == Kind::kObject; }

  [[nodiscard]] int64_t integer() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] const std::string& string() const { return traced().str(); }
  [[nodiscard]] const TracedText& traced() const;
  // `part` is a view into string().
  [[nodiscard]] Value Substring(std::string_view part) const { return String(traced().Copy(part)); }
  [[nodiscard]] const List& list() const;
  [[nodiscard]] const Dict& dict() const;
  [[nodiscard]] Object& object() const;

  [[nodiscard]] bool truthy() const;
  [[nodiscard]] int depth() const { return depth_; }
  [[nodiscard]] std::string_view type_name() const;

  // Throws Error: `expected` was needed, and this value is something else.
  [[noreturn]] void Reject(std::string_view expected) const;

 private:
  Value(Kind kind, std::shared_ptr<void> contents, int depth = 0);

  Kind kind_ = Kind::kUndefined;
  // The depth is bounded, so that printing, comparing or destroying a value cannot exhaust the
  // stack.
  int depth_ = 0;
  int64_t scalar_ = 0;  // a boolean, an integer, or the bits of a float
  std::shared_ptr<void> contents_;
};

// A function, a namespace or a loop's state.
class Object {
 public:
  virtual ~Object() = default;

  [[nodiscard]] virtual Value Attribute(std::string_view name) const;
  virtual void SetAttribute(std::string_view name, const Value& value);
  virtual Value Call(const Arguments& arguments);
};

struct Arguments {
  // The argument at `position` or, failing that, the one called `name`. Null if neither is given.
  [[nodiscard]] const Value* Find(size_t position, std::string_view name) const;
  [[nodiscard]] Value Get(size_t position, std::string_view name = "",
                          const Value& fallback = {}) const;
  [[nodiscard]] Value Named(std::string_view name) const { return Get(SIZE_MAX, name); }
  // These arguments without the first `count` positional ones.
  [[nodiscard]] Arguments After(size_t count) const;

  List positional;
  std::vector<std::pair<std::string, Value>> named;
};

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
