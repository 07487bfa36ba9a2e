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

// Splits a template into tokens, of which the last is kEnd. Comments are dropped, and white space
// is trimmed as Jinja2 does with trim_blocks and lstrip_blocks. If it throws Error, `line` is the
// line at fault.
std::vector<Token> Lex(std::string_view source, int& line);

}  // namespace spillway::jinja
