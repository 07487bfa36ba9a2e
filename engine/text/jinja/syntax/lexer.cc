#include "engine/text/jinja/syntax/lexer.h"

#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "engine/text/jinja/values/strings.h"
#include "engine/text/utf8.h"

namespace spillway::jinja {
namespace {

bool IsNameCharacter(char32_t c) {
  return c < 0x80 && (absl::ascii_isalnum(static_cast<unsigned char>(c)) || c == '_');
}

size_t DigitsEnd(std::string_view text, size_t from) {
  if (from >= text.size() || !absl::ascii_isdigit(text[from])) return from;
  return std::min(text.find_first_not_of("0123456789_", from), text.size());
}

// After a dot a number is an index: `pairs.0.1` has no fraction.
size_t NumberLength(std::string_view text, bool after_dot) {
  size_t end = DigitsEnd(text, 0);
  if (after_dot) return end;
  for (const std::string_view mark : {".", "e", "E", "e-", "E-", "e+", "E+"}) {
    const size_t digits = end + mark.size();
    if (text.substr(end).starts_with(mark) && DigitsEnd(text, digits) > digits) {
      end = DigitsEnd(text, digits);
    }
  }
  return end;
}

// Decodes the escape whose backslash comes just before `rest`, and returns the bytes consumed.
size_t AppendEscape(std::string_view rest, std::string& text) {
  constexpr std::string_view kLetters = "nrtabfv\\'\"";
  if (const size_t index = kLetters.find(rest[0]); index != std::string_view::npos) {
    text += "\n\r\t\a\b\f\v\\'\""[index];
    return 1;
  }
  if (rest[0] == '\n') return 1;
  uint32_t code_point = 0;
  const auto read = [&](std::string_view digits, int base) -> size_t {
    return std::from_chars(digits.data(), digits.data() + digits.size(), code_point, base).ptr -
           rest.data();
  };
  size_t used = read(rest.substr(0, 3), 8);
  if (const size_t width = std::string_view("xuU").find(rest[0]); width != std::string_view::npos) {
    const size_t digits = size_t{2} << width;
    used = read(rest.substr(1, digits), 16);
    const bool surrogate = IsHighSurrogate(code_point) || IsLowSurrogate(code_point);
    if (used != digits + 1 || surrogate || code_point > 0x10FFFF) Fail("a string has a bad escape");
  }
  AppendCodePoint(used == 0 ? U'\\' : code_point, text);
  return used;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> Run() {
    while (!rest_.empty()) {
      const char kind = LexTextAndOpen(FindTag(0));
      if (kind == '#') {
        SkipComment();
      } else if (kind == '%' && !LexRaw()) {
        LexTag(Token::Kind::kBlockBegin, "%}");
      } else if (kind == '{') {
        LexTag(Token::Kind::kOutputBegin, "}}");
      }
    }
    Emit(Token::Kind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  void Emit(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), line_});
  }

  std::string_view Take(size_t length) {
    const std::string_view taken = rest_.substr(0, length);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool Accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    Take(text.size());
    return true;
  }

  void SkipSpace() { Take(rest_.size() - TrimLeft(rest_, IsPythonSpace).size()); }

  [[nodiscard]] size_t FindTag(size_t from) const {
    for (size_t i = rest_.find('{', from); i < rest_.size() - 1; i = rest_.find('{', i + 1)) {
      if (rest_[i + 1] == '{' || rest_[i + 1] == '%' || rest_[i + 1] == '#') return i;
    }
    return rest_.size();
  }

  // Emits the text before the tag and opens the tag. Returns its second character, if any.
  char LexTextAndOpen(size_t length) {
    const bool starts_line = rest_.size() == source_.size() || *(rest_.data() - 1) == '\n';
    std::string_view text = Take(length);
    const char kind = rest_.empty() ? '\0' : Take(2)[1];
    if (Accept("-")) {
      text = TrimRight(text, IsPythonSpace);
    } else if (!Accept("+") && (kind == '%' || kind == '#')) {
      const std::string_view kept =
          TrimRight(text, [](char32_t c) { return c != '\n' && IsPythonSpace(c); });
      if (kept.empty() ? starts_line : kept.back() == '\n') text = kept;
    }
    if (!text.empty()) Emit(Token::Kind::kText, text);
    return kind;
  }

  bool AcceptClose(std::string_view close, bool trims_newline) {
    if (Accept("-" + std::string(close))) {
      SkipSpace();
      return true;
    }
    if (trims_newline && Accept("+" + std::string(close))) return true;
    if (!Accept(close)) return false;
    if (trims_newline) Accept("\n");
    return true;
  }

  void SkipComment() {
    const size_t end = rest_.find("#}");
    if (end == std::string_view::npos) Fail("a comment is not closed");
    const bool signed_close = end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+');
    Take(signed_close ? end - 1 : end);
    AcceptClose("#}", /*trims_newline=*/true);
  }

  bool LexRaw() {
    SkipSpace();
    if (!Accept("raw")) return false;
    SkipSpace();
    if (!AcceptClose("%}", /*trims_newline=*/false)) Fail("expected '%}}' after 'raw'");
    const auto is_padding = [](char32_t c) { return c == '-' || c == '+' || IsPythonSpace(c); };
    for (size_t tag = rest_.find("{%"); tag < rest_.size(); tag = rest_.find("{%", tag + 2)) {
      if (!TrimLeft(rest_.substr(tag + 2), is_padding).starts_with("endraw")) continue;
      LexTextAndOpen(tag);
      SkipSpace();
      Accept("endraw");
      SkipSpace();
      if (AcceptClose("%}", /*trims_newline=*/true)) return true;
      break;
    }
    Fail("a raw block is not closed");
  }

  void LexTag(Token::Kind begin, std::string_view close) {
    Emit(begin, begin == Token::Kind::kBlockBegin ? "{%" : "{{");
    open_braces_ = 0;
    for (SkipSpace(); open_braces_ > 0 || !AcceptClose(close, close == "%}"); SkipSpace()) {
      if (rest_.empty()) Fail("a tag is not closed");
      LexWord();
    }
    Emit(Token::Kind::kTagEnd, close);
  }

  void LexWord() {
    if (rest_[0] == '"' || rest_[0] == '\'') {
      LexString();
    } else if (absl::ascii_isdigit(rest_[0])) {
      Emit(Token::Kind::kNumber, Take(NumberLength(rest_, *(rest_.data() - 1) == '.')));
    } else if (IsNameCharacter(rest_[0])) {
      Emit(Token::Kind::kName, Take(rest_.size() - TrimLeft(rest_, IsNameCharacter).size()));
    } else {
      LexSymbol();
    }
  }

  void LexSymbol() {
    size_t length = 0;
    NextCodePoint(rest_, length);
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (rest_.starts_with(pair)) length = 2;
    }
    if (rest_[0] == '{') ++open_braces_;
    if (rest_[0] == '}') --open_braces_;
    Emit(Token::Kind::kSymbol, Take(length));
  }

  void LexString() {
    const std::string_view quote = Take(1);
    std::string text;
    while (!Accept(quote)) {
      if (rest_.size() < 2) Fail("a string is not closed");
      if (Accept("\\")) {
        Take(AppendEscape(rest_, text));
      } else {
        text += Take(1);
      }
    }
    Emit(Token::Kind::kString, text);
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  int open_braces_ = 0;  // inside a mapping, "}}" does not close the tag
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Lex(std::string_view source, int& line) {
  std::string normalized = absl::StrReplaceAll(std::string(source), {{"\r\n", "\n"}, {"\r", "\n"}});
  if (normalized.ends_with('\n')) normalized.pop_back();
  return Lexer(normalized, line).Run();
}

}  // namespace spillway::jinja
