#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace spillway::jinja {

struct Token {
  enum class Kind : uint8_t {
    kText,
    kOutputBegin,  // {{
    kBlockBegin,   // {%
    kTagEnd,       // }} or %}
    kName,
    kString,  // with its escapes resolved
    kNumber,
    kSymbol,
    kEnd,
  };

  Kind kind;
  std::string text;
  int line;
};

// Cuts a template into tokens, the last of them kEnd. Comments are dropped, and white space is
// trimmed as Jinja2 trims it with trim_blocks and lstrip_blocks. Keeps `line` at the place that it
// has reached, for the caller to report if it throws Error.
std::vector<Token> Lex(std::string_view source, int& line);

}  // namespace spillway::jinja
