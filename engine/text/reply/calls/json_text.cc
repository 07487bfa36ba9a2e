#include "engine/text/reply/calls/json_text.h"

#include <nlohmann/json.hpp>

#include "base/status.h"
#include "engine/text/json_surrogates.h"

namespace spillway {
namespace {

// Whether what follows a backslash is an escape of JSON's, as the "\u" in "C:\users" is not.
Sight SightOfEscape(std::string_view text) {
  if (!text.starts_with('u')) {
    return text.substr(0, 1).find_first_of("\"\\/bfnrt") == 0 ? Sight::kYes : Sight::kNo;
  }
  const std::string_view digits = text.substr(1, 4);
  if (digits.find_first_not_of("0123456789abcdefABCDEF") != std::string_view::npos) {
    return Sight::kNo;
  }
  return digits.size() == 4 ? Sight::kYes : Sight::kMaybe;
}

}  // namespace

void AppendJsonEscaped(std::string_view text, std::string& json) {
  constexpr std::string_view kShortlyEscaped = "\"\\\n\r\t";
  constexpr std::string_view kEscapeLetters = "\"\\nrt";
  for (const char byte : text) {
    if (const size_t at = kShortlyEscaped.find(byte); at != std::string_view::npos) {
      json += {'\\', kEscapeLetters[at]};
    } else if (static_cast<unsigned char>(byte) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(byte));
    } else {
      json += byte;
    }
  }
}

std::string QuoteJson(std::string_view text) {
  std::string json = "\"";
  AppendJsonEscaped(text, json);
  return json + '"';
}

std::optional<std::string> UnquoteJson(std::string_view json) {
  if (!json.starts_with('"')) return std::nullopt;
  std::string mended;
  const auto value = nlohmann::json::parse(ReplaceLoneSurrogates(json, mended), nullptr,
                                           /*allow_exceptions=*/false);
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

bool IsJson(std::string_view text) {
  // The parser would take a zero byte for the end.
  if (text.find('\0') != std::string_view::npos) return false;
  std::string mended;
  return nlohmann::json::accept(ReplaceLoneSurrogates(text, mended));
}

JsonCopier::Result JsonCopier::Copy(TextCursor& cursor, std::string& json) {
  while (!cursor.empty()) {
    if (in_string_) {
      if (!CopyString(cursor, json)) break;
      if (depth_ == 0) return Result::kWhole;
      continue;
    }
    const char byte = cursor.next();
    if (byte == '<') return Result::kBroken;
    const bool closes = byte == '}' || byte == ']';
    if (depth_ == 0 && (closes || byte == ',')) return Result::kWhole;  // a number or a word
    json += cursor.Take(1);
    if (byte == '"') in_string_ = true;
    if (byte == '{' || byte == '[') ++depth_;
    if (closes && --depth_ == 0) return Result::kWhole;
  }
  return Result::kMore;
}

bool JsonCopier::CopyString(TextCursor& cursor, std::string& json) {
  while (true) {
    AppendJsonEscaped(cursor.TakeUntil("\"\\"), json);
    if (cursor.empty()) return false;
    if (cursor.next() == '"') break;
    if (cursor.rest().size() < 2) return false;
    const char escaped = cursor.rest()[1];
    const Sight known = SightOfEscape(cursor.rest().substr(1));
    if (known == Sight::kMaybe) return false;
    if (known == Sight::kYes) {
      json += cursor.Take(2);
    } else {
      cursor.Take(1);
      if (escaped != '\'') json += "\\\\";
    }
  }
  json += cursor.Take(1);
  in_string_ = false;
  return true;
}

}  // namespace spillway
