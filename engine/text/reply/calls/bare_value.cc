#include "engine/text/reply/calls/bare_value.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "engine/text/reply/calls/json_text.h"
#include "engine/text/reply/calls/python_literal.h"

namespace spillway {
namespace {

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

// Respells +5, 05, .5 and 5. as JSON, and 5.0 too where only an integer will do.
std::string RespellNumber(std::string_view text, JsonKinds admitted) {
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

// For a parameter that cannot be a string, so a loose spelling has only one meaning.
std::optional<std::string> ReadLooseValue(std::string_view text, JsonKinds admitted) {
  std::string word = absl::AsciiStrToLower(std::string(text));
  if (word == "true" || word == "false" || word == "null") return word;
  if (word == "none" || (word.empty() && (admitted & kJsonNull) != 0)) return "null";
  if (text.find_first_not_of("+-.0123456789eE") == std::string_view::npos) {
    return JsonOfPythonLiteral(RespellNumber(text, admitted));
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

std::string JsonOfBareValue(std::string_view text, std::string_view name,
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
