// The filters of strings and numbers.

#include <cmath>

#include "absl/strings/numbers.h"
#include "engine/text/jinja/builtins/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/jinja/values/json.h"
#include "engine/text/jinja/values/operators.h"
#include "engine/text/jinja/values/printing.h"
#include "engine/text/jinja/values/strings.h"

namespace spillway::jinja {
namespace {

template <Casing kCasing>
Value CaseFilter(const Value& self, const Arguments& /*arguments*/) {
  return Value::String(ChangeCase(ToStringValue(self).traced(), kCasing));
}

Value StringFilter(const Value& self, const Arguments& /*arguments*/) {
  return ToStringValue(self);
}

Value TrimFilter(const Value& self, const Arguments& arguments) {
  const Value text = ToStringValue(self);
  return text.Substring(Strip(text.string(), arguments.Get(0, "chars"), Side::kBoth));
}

Value ReplaceFilter(const Value& self, const Arguments& arguments) {
  const Value count = arguments.Get(2, "count");
  return Value::String(Replace(
      ToStringValue(self).traced(), ToStringValue(arguments.Get(0, "old")).string(),
      ToStringValue(arguments.Get(1, "new")).traced(), count.is_absent() ? -1 : count.integer()));
}

Value EscapeFilter(const Value& self, const Arguments& /*arguments*/) {
  constexpr std::pair<std::string_view, std::string_view> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  TracedText text = ToStringValue(self).traced();
  for (const auto& [character, entity] : kEntities) {
    text = Replace(text, character, {std::string(entity), Origin::kTemplate}, -1);
  }
  return Value::String(std::move(text));
}

Value IndentFilter(const Value& self, const Arguments& arguments) {
  const Value width = arguments.Get(0, "width", Value::Integer(4));
  const Value indent = width.is_string() ? width : Multiply(Value::String(" "), width);
  const bool indents_first = arguments.Get(1, "first").truthy();
  const bool indents_blank = arguments.Get(2, "blank").truthy();
  const List lines = SplitLines(Add(self, Value::String("\n")).traced(), /*keep_ends=*/false);
  TracedText text;
  for (const Value& line : lines) {
    const bool first = &line == lines.data();
    if (!first) AppendText(text, "\n");
    if (first ? indents_first : indents_blank || line.truthy()) AppendValue(text, indent);
    AppendValue(text, line);
  }
  return Value::String(std::move(text));
}

Value FormatFilter(const Value& self, const Arguments& arguments) {
  return Value::String(FormatWithPercents(ToStringValue(self).traced(), arguments.positional));
}

Value ToJsonFilter(const Value& self, const Arguments& arguments) {
  return Value::String(ToJson(self, arguments));
}

Value DefaultFilter(const Value& self, const Arguments& arguments) {
  const bool replaces = arguments.Get(1, "boolean").truthy() ? !self.truthy() : self.is_undefined();
  return replaces ? arguments.Get(0, "default_value", Value::String("")) : self;
}

Value FloatFilter(const Value& self, const Arguments& arguments) {
  if (self.is_number() || self.is_undefined()) return Value::Float(self.number());
  if (self.is_string()) {
    Meter::Scan(self.string().size());
    if (double real = 0; absl::SimpleAtod(self.string(), &real)) return Value::Float(real);
  }
  return arguments.Get(0, "default", Value::Float(0));
}

Value IntFilter(const Value& self, const Arguments& arguments) {
  if (self.is_integral()) return Value::Integer(self.integer());
  const Value real = FloatFilter(self, {.positional = {Value::None()}});
  if (int64_t integer = 0; self.is_string() && absl::SimpleAtoi(self.string(), &integer)) {
    return Value::Integer(integer);
  }
  if (real.is_number() && std::abs(real.number()) < 0x1p63) {
    return Value::Integer(static_cast<int64_t>(real.number()));
  }
  return arguments.Get(0, "default", Value::Integer(0));
}

Value AbsFilter(const Value& self, const Arguments& /*arguments*/) {
  return self.number() < 0 ? Negate(self) : self;
}

Value RoundFilter(const Value& self, const Arguments& arguments) {
  const int64_t digits = arguments.Get(0, "precision", Value::Integer(0)).integer();
  const std::string method = arguments.Get(1, "method", Value::String("common")).string();
  if (digits < 0 || digits > 17) Fail("round takes a precision from 0 to 17");
  const double scale = std::pow(10.0, static_cast<double>(digits));
  if (method == "ceil") return Value::Float(std::ceil(self.number() * scale) / scale);
  if (method == "floor") return Value::Float(std::floor(self.number() * scale) / scale);
  if (self.is_integral()) return self;
  // Rounding goes through decimal text, because scaling would round twice.
  return FloatFilter(Value::String(fmt::format("{:.{}f}", self.number(), digits)), {});
}

constexpr Builtin kScalarFilters[] = {
    {"abs", AbsFilter},
    {"capitalize", CaseFilter<Casing::kCapitalized>},
    {"d", DefaultFilter},
    {"default", DefaultFilter},
    {"e", EscapeFilter},
    {"escape", EscapeFilter},
    {"float", FloatFilter},
    {"format", FormatFilter},
    {"indent", IndentFilter},
    {"int", IntFilter},
    {"lower", CaseFilter<Casing::kLower>},
    {"replace", ReplaceFilter},
    {"round", RoundFilter},
    {"safe", StringFilter},
    {"string", StringFilter},
    {"title", CaseFilter<Casing::kTitleAfterSpaces>},
    {"tojson", ToJsonFilter},
    {"trim", TrimFilter},
    {"upper", CaseFilter<Casing::kUpper>},
};

}  // namespace

Value ApplyFilter(std::string_view name, const Value& self, const Arguments& arguments) {
  Meter::Step();
  const Builtin* filter = FindBuiltin(kScalarFilters, name);
  if (filter == nullptr) filter = FindSequenceFilter(name);
  if (filter == nullptr) Fail("the filter '{}' is unsupported", name);
  return filter->apply(self, arguments);
}

}  // namespace spillway::jinja
