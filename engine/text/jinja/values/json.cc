#include "engine/text/jinja/values/json.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "engine/text/jinja/error.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/jinja/values/operators.h"
#include "engine/text/jinja/values/printing.h"
#include "engine/text/utf8.h"

namespace spillway::jinja {
namespace {

Value CheckedString(const std::string& text, Origin origin) {
  if (!IsValidUtf8(text)) Fail("a string is not valid UTF-8");
  return Value::String(TracedText(text, origin));
}

class JsonWriter {
 public:
  explicit JsonWriter(const Arguments& arguments)
      : ensure_ascii_(arguments.Get(0, "ensure_ascii").truthy()),
        sort_keys_(arguments.Get(3, "sort_keys").truthy()),
        indent_(arguments.Get(1, "indent")) {
    if (indent_.is_integral()) indent_ = Multiply(Value::String(" "), indent_);
    if (!indent_.is_absent()) comma_ = Value::String(",");
    const Value separators = arguments.Get(2, "separators");
    if (separators.is_absent()) return;
    if (separators.list().size() != 2) Fail("tojson takes two separators");
    for (const Value& separator : separators.list()) {
      if (!separator.is_string()) separator.Reject("a string");
    }
    comma_ = separators.list()[0];
    colon_ = separators.list()[1];
  }

  void Write(const Value& value, int level) {
    Meter::Step();
    if (value.is_string()) {
      WriteString(value.traced());
    } else if (value.is_dict()) {
      WriteDict(value.dict(), level);
    } else if (value.is_list()) {
      WriteList(value.list(), level);
    } else {
      AppendText(text_, Scalar(value));
    }
  }

  TracedText Finish() { return std::move(text_); }

 private:
  static std::string Scalar(const Value& value) {
    if (value.is_none()) return "null";
    if (value.kind() == Value::Kind::kBool) return value.truthy() ? "true" : "false";
    if (!value.is_number()) value.Reject("a value that JSON can hold");
    if (std::isnan(value.number())) return "NaN";
    if (std::isinf(value.number())) return value.number() < 0 ? "-Infinity" : "Infinity";
    return ToStringValue(value).string();
  }

  void WriteEscape(uint32_t code_point, Origin origin) {
    constexpr std::u32string_view kShortEscapes = U"\"\\\b\f\n\r\t";
    if (const size_t index = kShortEscapes.find(code_point); index != SIZE_MAX) {
      AppendText(text_, std::string{'\\', R"("\bfnrt)"[index]}, origin);
    } else if (code_point > 0xFFFF) {
      WriteEscape(0xD800 + ((code_point - 0x10000) >> 10), origin);
      WriteEscape(0xDC00 + (code_point & 0x3FF), origin);
    } else {
      AppendText(text_, fmt::format("\\u{:04x}", code_point), origin);
    }
  }

  void WriteString(const TracedText& source) {
    std::string_view text = source.str();
    const auto is_plain = [&](char32_t c) {
      return c >= ' ' && c != '"' && c != '\\' && (!ensure_ascii_ || c <= '~');
    };
    Meter::Scan(text.size());
    AppendText(text_, "\"");
    while (true) {
      size_t position = text.size() - TrimLeft(text, is_plain).size();
      AppendPart(text_, source, text.substr(0, position));
      if (position == text.size()) break;
      const Origin origin = source.OriginOf(text.substr(position, 1));
      WriteEscape(NextCodePoint(text, position), origin);
      text.remove_prefix(position);
    }
    AppendText(text_, "\"");
  }

  void BreakLine(int level) {
    if (indent_.is_absent()) return;
    AppendText(text_, "\n");
    for (int i = 0; i < level; ++i) AppendPart(text_, indent_.traced(), indent_.string());
  }

  void WriteList(const List& items, int level) {
    AppendText(text_, "[");
    for (const Value& item : items) {
      if (&item != items.data()) AppendValue(text_, comma_);
      BreakLine(level + 1);
      Write(item, level + 1);
    }
    if (!items.empty()) BreakLine(level);
    AppendText(text_, "]");
  }

  void WriteDict(const Dict& entries, int level) {
    std::vector<size_t> order;
    if (sort_keys_) {
      List keys;
      for (const auto& [key, value] : entries) keys.push_back(key);
      order = SortedOrder(keys, /*descending=*/false);
    }
    AppendText(text_, "{");
    for (size_t i = 0; i < entries.size(); ++i) {
      const auto& [key, value] = entries[sort_keys_ ? order[i] : i];
      if (i > 0) AppendValue(text_, comma_);
      BreakLine(level + 1);
      WriteString((key.is_string() ? key : Value::String(Scalar(key))).traced());
      AppendValue(text_, colon_);
      Write(value, level + 1);
    }
    if (!entries.empty()) BreakLine(level);
    AppendText(text_, "}");
  }

  bool ensure_ascii_;
  bool sort_keys_;
  Value indent_;
  Value comma_ = Value::String(", ");
  Value colon_ = Value::String(": ");
  TracedText text_;
};

}  // namespace

Value FromJson(const nlohmann::ordered_json& json, Origin origin, int depth) {
  CheckDepth(depth, kMaxNesting);
  if (json.is_string()) return CheckedString(json.get_ref<const std::string&>(), origin);
  if (json.is_boolean()) return Value::Bool(json.get<bool>());
  if (json.is_number()) {
    const bool too_large = json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX;
    if (json.is_number_float() || too_large) return Value::Float(json.get<double>());
    return Value::Integer(json.get<int64_t>());
  }
  if (json.is_array()) {
    List items;
    for (const auto& item : json) items.push_back(FromJson(item, origin, depth + 1));
    return Value::FromList(std::move(items));
  }
  if (!json.is_object()) return Value::None();
  Dict entries;
  for (const auto& [key, item] : json.get_ref<const nlohmann::ordered_json::object_t&>()) {
    entries.emplace_back(CheckedString(key, origin), FromJson(item, origin, depth + 1));
  }
  return Value::FromDict(std::move(entries));
}

TracedText ToJson(const Value& value, const Arguments& arguments) {
  JsonWriter writer(arguments);
  writer.Write(value, 0);
  return writer.Finish();
}

}  // namespace spillway::jinja
