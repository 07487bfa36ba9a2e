// Jinja's tests, such as `defined` in `x is defined`.

#include "engine/text/jinja/builtins/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/values/operators.h"
#include "engine/text/jinja/values/printing.h"
#include "engine/text/jinja/values/strings.h"

namespace spillway::jinja {
namespace {

bool HasOnlyCase(const Value& self, Casing casing, Casing opposite) {
  const TracedText text = ToStringValue(self).traced();
  return ChangeCase(text, casing).str() == text.str() &&
         ChangeCase(text, opposite).str() != text.str();
}

// Jinja2 counts Undefined as iterable, since it has a length and can be looped over.
bool IsIterable(const Value& self) {
  return self.is_undefined() || self.is_string() || self.is_list() || self.is_dict();
}

bool IsBool(const Value& self) { return self.kind() == Value::Kind::kBool; }

constexpr std::pair<std::string_view, bool (*)(const Value&)> kUnaryTests[] = {
    {"defined", [](const Value& v) { return !v.is_undefined(); }},
    {"undefined", [](const Value& v) { return v.is_undefined(); }},
    {"none", [](const Value& v) { return v.is_none(); }},
    {"string", [](const Value& v) { return v.is_string(); }},
    {"mapping", [](const Value& v) { return v.is_dict(); }},
    {"iterable", IsIterable},
    {"sequence",
     [](const Value& v) { return IsIterable(v) && v.kind() != Value::Kind::kGenerator; }},
    {"boolean", IsBool},
    {"true", [](const Value& v) { return IsBool(v) && v.truthy(); }},
    {"false", [](const Value& v) { return IsBool(v) && !v.truthy(); }},
    {"number", [](const Value& v) { return v.is_number(); }},
    {"integer", [](const Value& v) { return v.kind() == Value::Kind::kInteger; }},
    {"float", [](const Value& v) { return v.kind() == Value::Kind::kFloat; }},
    {"callable", [](const Value& v) { return v.is_object() || v.is_undefined(); }},
    {"odd", [](const Value& v) { return Modulo(v, Value::Integer(2)).number() == 1; }},
    {"even", [](const Value& v) { return Modulo(v, Value::Integer(2)).number() == 0; }},
    {"lower", [](const Value& v) { return HasOnlyCase(v, Casing::kLower, Casing::kUpper); }},
    {"upper", [](const Value& v) { return HasOnlyCase(v, Casing::kUpper, Casing::kLower); }},
};

constexpr std::pair<std::string_view, std::string_view> kOperatorsOfTests[] = {
    {"equalto", "=="}, {"eq", "=="}, {"ne", "!="}, {"lt", "<"},          {"lessthan", "<"},
    {"le", "<="},      {"gt", ">"},  {"ge", ">="}, {"greaterthan", ">"},
};

}  // namespace

bool ApplyTest(std::string_view name, const Value& self, const Arguments& arguments) {
  for (const auto& [candidate, passes] : kUnaryTests) {
    if (candidate == name) return passes(self);
  }
  const Value other = arguments.Get(0);
  if (name == "divisibleby") return !Modulo(self, other).truthy();
  if (name == "sameas") return self.kind() == other.kind() && Equal(self, other);
  for (const auto& [candidate, symbol] : kOperatorsOfTests) {
    if (candidate == name) name = symbol;
  }
  const BinaryOperator compare = FindOperator(name);
  if (compare == nullptr) Fail("the test '{}' is unsupported", name);
  return compare(self, other).truthy();
}

}  // namespace spillway::jinja
