#include "engine/text/json_strings.h"

#include <charconv>
#include <nlohmann/json.hpp>

#include "base/status.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

constexpr size_t kUnitEscapeBytes = 6;  // \ud83d

// The UTF-16 code unit whose escape starts the text, or 0.
unsigned EscapedCodeUnit(std::string_view text) {
  if (text.size() < kUnitEscapeBytes || !text.starts_with("\\u")) return 0;
  unsigned unit = 0;
  const char* end = text.data() + kUnitEscapeBytes;
  return std::from_chars(text.data() + 2, end, unit, 16).ptr == end ? unit : 0;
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
  std::string copy;
  const auto value = nlohmann::json::parse(ReplaceLoneSurrogates(json, copy), nullptr,
                                           /*allow_exceptions=*/false);
  return value.is_string() ? std::optional(value.get<std::string>()) : std::nullopt;
}

bool IsJson(std::string_view text) {
  // The parser would stop at a zero byte, as if the text ended there.
  if (text.find('\0') != std::string_view::npos) return false;
  std::string copy;
  return nlohmann::json::accept(ReplaceLoneSurrogates(text, copy));
}

std::string_view ReplaceLoneSurrogates(std::string_view json, std::string& copy) {
  copy.clear();
  for (size_t at = json.find('\\'); at != std::string_view::npos; at = json.find('\\', at + 2)) {
    const unsigned unit = EscapedCodeUnit(json.substr(at));
    if (!IsHighSurrogate(unit) && !IsLowSurrogate(unit)) continue;
    const unsigned next = EscapedCodeUnit(json.substr(at + kUnitEscapeBytes));
    if (IsHighSurrogate(unit) && IsLowSurrogate(next)) {
      at += kUnitEscapeBytes;
    } else {
      if (copy.empty()) copy = json;
      copy.replace(at, kUnitEscapeBytes, "\\ufffd");
    }
  }
  return copy.empty() ? json : copy;
}

}  // namespace spillway
