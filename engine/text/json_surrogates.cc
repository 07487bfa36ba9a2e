#include "engine/text/json_surrogates.h"

#include <charconv>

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

std::string_view ReplaceLoneSurrogates(std::string_view json, std::string& copy) {
  copy.clear();
  for (size_t at = json.find('\\'); at != std::string_view::npos; at = json.find('\\', at + 2)) {
    const unsigned unit = EscapedCodeUnit(json.substr(at));
    if (unit < 0xD800 || unit > 0xDFFF) continue;
    const unsigned next = EscapedCodeUnit(json.substr(at + kUnitEscapeBytes));
    if (unit < 0xDC00 && next >= 0xDC00 && next <= 0xDFFF) {
      at += kUnitEscapeBytes;
    } else {
      if (copy.empty()) copy = json;
      copy.replace(at, kUnitEscapeBytes, "\\ufffd");
    }
  }
  return copy.empty() ? json : copy;
}

}  // namespace spillway
