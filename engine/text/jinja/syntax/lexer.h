#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/jinja/error.h"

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

// Splits a template into tokens, ending with kEnd. It drops comments, and trims white space as
// Jinja2 does with trim_blocks and lstrip_blocks. If it throws Error, `line` is the line at fault.
std::vector<Token> Lex(std::string_view source, int& line);

// The parsers' shared position in the tokens. It keeps `line` at the next token's line.
class TokenStream {
 public:
  TokenStream(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens)), line_(line) {
    line_ = Peek().line;
  }

  [[nodiscard]] const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }

  [[nodiscard]] bool At(Token::Kind kind) const { return Peek().kind == kind; }

  // Whether a name or symbol comes next, or `ahead` tokens later.
  [[nodiscard]] bool At(std::string_view word, size_t ahead = 0) const {
    const Token& token = Peek(ahead);
    return (token.kind == Token::Kind::kName || token.kind == Token::Kind::kSymbol) &&
           token.text == word;
  }

  const std::string& Next() {
    const Token& token = Peek();
    ++position_;
    line_ = Peek().line;
    return token.text;
  }

  bool Accept(std::string_view word) {
    if (!At(word)) return false;
    Next();
    return true;
  }

  void Expect(std::string_view word) {
    if (!Accept(word)) Reject(fmt::format("'{}'", word));
  }

  const std::string& ExpectName() {
    if (!At(Token::Kind::kName)) Reject("a name");
    return Next();
  }

  void ExpectTagEnd() {
    if (!At(Token::Kind::kTagEnd)) Reject("the end of the tag");
    Next();
  }

  [[noreturn]] void Reject(std::string_view expected) const {
    if (At(Token::Kind::kEnd)) Fail("expected {} before the end", expected);
    Fail("expected {} but found '{}'", expected, Peek().text);
  }

 private:
  std::vector<Token> tokens_;
  size_t position_ = 0;
  int& line_;
};

}  // namespace spillway::jinja
