#include "engine/text/jinja/values/printing.h"

#include <utf8proc.h>

#include <charconv>

#include "engine/text/jinja/error.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/utf8.h"

namespace spillway::jinja {
namespace {

// fmt and Python agree on the digits and on when to use an exponent.
std::string FloatRepr(double real) {
  const std::string digits = fmt::format("{}", real);
  return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
}

bool IsPrintable(char32_t code_point) {
  const auto category = utf8proc_category(static_cast<utf8proc_int32_t>(code_point));
  return code_point == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string ReprEscape(uint32_t code_point) {
  if (code_point == '\n') return "\\n";
  if (code_point == '\r') return "\\r";
  if (code_point == '\t') return "\\t";
  if (code_point <= 0xFF) return fmt::format("\\x{:02x}", code_point);
  if (code_point <= 0xFFFF) return fmt::format("\\u{:04x}", code_point);
  return fmt::format("\\U{:08x}", code_point);
}

void AppendStringRepr(TracedText& repr, const TracedText& source) {
  const std::string_view text = source.str();
  Meter::Scan(text.size());
  const bool only_apostrophes = text.find('\'') != SIZE_MAX && text.find('"') == SIZE_MAX;
  const std::string_view quote = only_apostrophes ? "\"" : "'";
  AppendText(repr, quote);
  for (size_t position = 0; position < text.size();) {
    const size_t start = position;
    const char32_t code_point = NextCodePoint(text, position);
    const std::string_view character = text.substr(start, position - start);
    const Origin origin = source.OriginOf(character);
    if (character == quote || character == "\\") AppendText(repr, "\\", origin);
    if (IsPrintable(code_point)) {
      AppendText(repr, character, origin);
    } else {
      AppendText(repr, ReprEscape(code_point), origin);
    }
  }
  AppendText(repr, quote);
}

void AppendListRepr(TracedText& text, const Value& value) {
  const bool tuple = value.kind() == Value::Kind::kTuple;
  AppendText(text, tuple ? "(" : "[");
  std::string_view separator;
  for (const Value& item : value.list()) {
    AppendText(text, std::exchange(separator, ", "));
    AppendRepr(text, item);
  }
  if (tuple && value.list().size() == 1) AppendText(text, ",");
  AppendText(text, tuple ? ")" : "]");
}

void AppendDictRepr(TracedText& text, const Dict& entries) {
  AppendText(text, "{");
  std::string_view separator;
  for (const auto& [key, value] : entries) {
    AppendText(text, std::exchange(separator, ", "));
    AppendRepr(text, key);
    AppendText(text, ": ");
    AppendRepr(text, value);
  }
  AppendText(text, "}");
}

std::string ScalarRepr(const Value& value) {
  switch (value.kind()) {
    case Value::Kind::kUndefined:
      return "Undefined";
    case Value::Kind::kNone:
      return "None";
    case Value::Kind::kBool:
      return value.truthy() ? "True" : "False";
    case Value::Kind::kInteger:
      return std::to_string(value.integer());
    case Value::Kind::kFloat:
      return FloatRepr(value.number());
    default:
      return "<object>";
  }
}

const Value& FormatField(std::string_view field, const Arguments& arguments, size_t& next) {
  size_t position = field.empty() ? next++ : SIZE_MAX;
  if (field.find_first_not_of("0123456789") == std::string_view::npos) {
    std::from_chars(field.data(), field.data() + field.size(), position);
  }
  const Value* value = arguments.Find(position, field);
  if (value == nullptr) {
    Fail("the format field '{{{}}}' is unsupported or has no value", field);
  }
  return *value;
}

}  // namespace

void AppendValue(TracedText& text, const Value& value) {
  if (value.is_string()) {
    AppendPart(text, value.traced(), value.string());
  } else if (!value.is_undefined()) {
    AppendRepr(text, value);
  }
}

void AppendRepr(TracedText& text, const Value& value) {
  Meter::Step();
  if (value.is_string()) {
    AppendStringRepr(text, value.traced());
  } else if (value.is_list()) {
    AppendListRepr(text, value);
  } else if (value.is_dict()) {
    AppendDictRepr(text, value.dict());
  } else {
    AppendText(text, ScalarRepr(value));
  }
}

Value ToStringValue(const Value& value) {
  if (value.is_string()) return value;
  TracedText text;
  AppendValue(text, value);
  return Value::String(std::move(text));
}

TracedText FormatWithPercents(const TracedText& source, const List& values) {
  const std::string_view format = source.str();
  Meter::Scan(format.size());
  TracedText text;
  size_t used = 0;
  for (size_t i = 0; i < format.size(); ++i) {
    if (format[i] != '%' || (++i < format.size() && format[i] == '%')) {
      AppendPart(text, source, format.substr(i, 1));
      continue;
    }
    if (i == format.size() || used == values.size()) Fail("the format lacks a value");
    const Value& value = values[used++];
    if (format[i] == 's') {
      AppendValue(text, value);
    } else if (format[i] == 'r') {
      AppendRepr(text, value);
    } else if (format[i] == 'd') {
      AppendRepr(text, Value::Integer(value.integer()));
    } else {
      Fail("formats other than %s, %r and %d are unsupported");
    }
  }
  if (used < values.size()) Fail("the format has too many values");
  return text;
}

TracedText FormatWithBraces(const TracedText& source, const Arguments& arguments) {
  std::string_view format = source.str();
  Meter::Scan(format.size());
  TracedText text;
  size_t next = 0;
  while (!format.empty()) {
    const bool doubled = format.starts_with("{{") || format.starts_with("}}");
    if (doubled || format[0] != '{') {
      AppendPart(text, source, format.substr(0, 1));
      format.remove_prefix(doubled ? 2 : 1);
      continue;
    }
    const size_t close = format.find('}');
    if (close == std::string_view::npos) Fail("the format has an unclosed '{{'");
    AppendValue(text, FormatField(format.substr(1, close - 1), arguments, next));
    format.remove_prefix(close + 1);
  }
  return text;
}

}  // namespace spillway::jinja
