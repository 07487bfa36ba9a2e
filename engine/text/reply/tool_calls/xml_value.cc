#include "engine/text/reply/tool_calls/xml_value.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "engine/text/json_strings.h"
#include "engine/text/reply/text_cursor.h"

namespace spillway {
namespace {

// The cursor is just after a backslash.
void CopyPythonEscape(TextCursor& cursor, std::string& json) {
  if (cursor.Skip("'") == TextMatch::kFull) {
    json += '\'';
  } else if (cursor.Skip("x") == TextMatch::kFull) {
    json += "\\u00";
  } else if (cursor.rest().substr(0, 1).find_first_of("\"\\/bfnrtu") == 0) {
    json.append("\\").append(cursor.Take(1));
  } else {
    json += "\\\\";  // Python keeps the backslash of an escape that it does not know
  }
}

// The cursor is at the opening quote. Returns false if there is no closing quote.
bool CopyPythonString(TextCursor& cursor, std::string& json) {
  const std::string stops = {cursor.Take(1).front(), '\\'};
  json += '"';
  while (true) {
    AppendJsonEscaped(cursor.TakeUntil(stops), json);
    if (cursor.empty()) return false;
    if (cursor.Take(1) != "\\") break;
    CopyPythonEscape(cursor, json);
  }
  json += '"';
  return true;
}

// Converts a value as Python prints it, with single quotes, True, False, None and tuples. Valid
// JSON is returned unchanged, and any other text gives nothing.
std::optional<std::string> JsonOfPythonLiteral(std::string_view text) {
  TextCursor cursor;
  std::string copy;
  cursor.Append(ReplaceLoneSurrogates(text, copy));
  std::string json;
  while (!cursor.empty()) {
    const char byte = cursor.next();
    if (byte == '"' || byte == '\'') {
      if (!CopyPythonString(cursor, json)) return std::nullopt;
    } else if (cursor.Skip("True") == TextMatch::kFull) {
      json += "true";
    } else if (cursor.Skip("False") == TextMatch::kFull) {
      json += "false";
    } else if (cursor.Skip("None") == TextMatch::kFull) {
      json += "null";
    } else {
      cursor.Take(1);
      if (byte == ']' || byte == '}' || byte == ')') {
        const size_t last = json.find_last_not_of(kJsonSpace);
        if (last != std::string::npos && json[last] == ',') json.erase(last);
      }
      json += byte == '(' ? '[' : byte == ')' ? ']' : byte;
    }
  }
  // The JSON parser would skip a byte order mark.
  if (json.starts_with('\xEF') || !IsJson(json)) return std::nullopt;
  return json;
}

std::string_view TrimJsonSpace(std::string_view text) {
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kJsonSpace)));
  return text.substr(0, text.find_last_not_of(kJsonSpace) + 1);
}

JsonKinds KindOfJson(std::string_view json) {
  const char first = json.front();
  if (first == '"') return kJsonString;
  if (first == 't' || first == 'f') return kJsonBoolean;
  if (first == 'n') return kJsonNull;
  if (first == '[') return kJsonArray;
  if (first == '{') return kJsonObject;
  return json.find_first_of(".eE") == std::string_view::npos ? kJsonInteger : kJsonFraction;
}

// Rewrites +5, 05, .5 and 5. as JSON numbers, and 5.0 as 5 where only an integer is accepted.
std::string NormalizeNumber(std::string_view text, JsonKinds admitted) {
  std::string json = text.starts_with('-') ? "-" : "";
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  while (text.size() > 1 && text[0] == '0' && absl::ascii_isdigit(text[1])) text.remove_prefix(1);
  if (text.size() > 1 && text[0] == '.') json += '0';
  const size_t point = text.find('.');
  if (point != std::string_view::npos && text.find_last_not_of('0') == point &&
      (point + 1 == text.size() || (admitted & kJsonFraction) == 0)) {
    text = text.substr(0, point);
  }
  return json.append(text);
}

// Reads a parameter that cannot be a string, for which a loose spelling has only one meaning.
std::optional<std::string> ReadLooseValue(std::string_view text, JsonKinds admitted) {
  std::string word = absl::AsciiStrToLower(std::string(text));
  if (word == "true" || word == "false" || word == "null") return word;
  if (word == "none" || (word.empty() && (admitted & kJsonNull) != 0)) return "null";
  if (text.find_first_not_of("+-.0123456789eE") == std::string_view::npos) {
    return JsonOfPythonLiteral(NormalizeNumber(text, admitted));
  }
  return JsonOfPythonLiteral(text);
}

std::string JsonOfNonString(std::string_view text, JsonKinds admitted) {
  const std::string_view value = TrimJsonSpace(text);
  const std::optional<std::string> json = ReadLooseValue(value, admitted);
  if (!json) return QuoteJson(text);
  if (const std::optional<std::string> quoted = UnquoteJson(*json)) {
    const std::optional<std::string> inner = ReadLooseValue(TrimJsonSpace(*quoted), admitted);
    if (inner && (KindOfJson(*inner) & admitted) != 0) return *inner;
  }
  return *json;
}

}  // namespace

std::string JsonOfXmlValue(std::string_view text, std::string_view name,
                           const ParameterTypes& types) {
  const JsonKinds admitted = types.KindsOf(name);
  if ((admitted & kJsonString) == 0) return JsonOfNonString(text, admitted);

  const auto is_choice = [&](std::string_view string) {
    return (admitted & kJsonOtherString) == 0 && types.listed_strings.contains(string);
  };
  if (is_choice(text)) return QuoteJson(text);
  const std::string_view value = TrimJsonSpace(text);
  if (is_choice(value)) return QuoteJson(value);
  const std::optional<std::string> json = JsonOfPythonLiteral(value);
  if (!json) return QuoteJson(text);
  if (const std::optional<std::string> quoted = UnquoteJson(*json)) {
    return QuoteJson(is_choice(*quoted) ? *quoted : text);
  }
  const JsonKinds kind = KindOfJson(*json);
  // Without a type to go by, "(1, 2)" is more likely text than a tuple.
  const bool is_guess =
      admitted == kAnyJsonKind && (kind == kJsonArray || kind == kJsonObject) && *json != value;
  return (admitted & kind) != 0 && !is_guess ? *json : QuoteJson(text);
}

}  // namespace spillway
