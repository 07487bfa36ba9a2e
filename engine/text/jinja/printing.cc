#include "engine/text/jinja/printing.h"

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

std::string StringRepr(std::string_view text) {
  Meter::Scan(text.size());
  const bool only_apostrophes = text.find('\'') != SIZE_MAX && text.find('"') == SIZE_MAX;
  const char quote = only_apostrophes ? '"' : '\'';
  std::string repr(1, quote);
  for (size_t position = 0; position < text.size();) {
    if (text[position] == quote || text[position] == '\\') repr += '\\';
    const char32_t code_point = NextCodePoint(text, position);
    if (IsPrintable(code_point)) {
      AppendCodePoint(code_point, repr);
    } else {
      AppendText(repr, ReprEscape(code_point));
    }
  }
  return repr + quote;
}

void AppendListRepr(std::string& text, const Value& value) {
  const bool tuple = value.kind() == Value::Kind::kTuple;
  text += tuple ? '(' : '[';
  std::string_view separator;
  for (const Value& item : value.list()) {
    text += std::exchange(separator, ", ");
    AppendRepr(text, item);
  }
  if (tuple && value.list().size() == 1) text += ',';
  text += tuple ? ')' : ']';
}

void AppendDictRepr(std::string& text, const Dict& entries) {
  text += '{';
  std::string_view separator;
  for (const auto& [key, value] : entries) {
    text += std::exchange(separator, ", ");
    AppendRepr(text, key);
    text += ": ";
    AppendRepr(text, value);
  }
  text += '}';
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
    case Value::Kind::kString:
      return StringRepr(value.string());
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

void AppendValue(std::string& text, const Value& value) {
  if (value.is_string()) {
    AppendText(text, value.string());
  } else if (!value.is_undefined()) {
    AppendRepr(text, value);
  }
}

void AppendRepr(std::string& text, const Value& value) {
  Meter::Step();
  if (value.is_list()) {
    AppendListRepr(text, value);
  } else if (value.is_dict()) {
    AppendDictRepr(text, value.dict());
  } else {
    AppendText(text, ScalarRepr(value));
  }
}

Value ToStringValue(const Value& value) {
  if (value.is_string()) return value;
  std::string text;
  AppendValue(text, value);
  return Value::String(text);
}

std::string FormatWithPercents(std::string_view format, const List& values) {
  Meter::Scan(format.size());
  std::string text;
  size_t used = 0;
  for (size_t i = 0; i < format.size(); ++i) {
    if (format[i] != '%' || (++i < format.size() && format[i] == '%')) {
      text += format[i];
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

std::string FormatWithBraces(std::string_view format, const Arguments& arguments) {
  Meter::Scan(format.size());
  std::string text;
  size_t next = 0;
  while (!format.empty()) {
    const bool doubled = format.starts_with("{{") || format.starts_with("}}");
    if (doubled || format[0] != '{') {
      text += format[0];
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
