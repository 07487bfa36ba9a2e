#include <algorithm>
#include <initializer_list>

#include "engine/text/jinja/limits.h"
#include "engine/text/jinja/syntax/ast.h"
#include "engine/text/jinja/syntax/expression_parser.h"

namespace spillway::jinja {
namespace {

Expression CapturedText() { return {.kind = Expression::Kind::kVariable, .name = kCapturedText}; }

Expression AlwaysTrue() { return {.literal = Value::Bool(true)}; }

class StatementParser {
 public:
  StatementParser(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens), line) {}

  // Parses statements up to a tag that is named in `ends`, and stops just before that name.
  Block ParseBlock(std::initializer_list<std::string_view> ends) {
    const DepthGuard guard(depth_, kMaxNesting);
    Block block;
    while (!tokens_.At(Token::Kind::kEnd)) {
      Statement statement = {.line = tokens_.Peek().line};
      const Token::Kind kind = tokens_.Peek().kind;
      const std::string& text = tokens_.Next();
      if (kind == Token::Kind::kText) {
        statement.value.literal = Value::String(text);
      } else if (kind == Token::Kind::kOutputBegin) {
        statement.value = expressions_.ParseTuple();
      } else if (std::ranges::any_of(ends, [&](auto end) { return tokens_.At(end); })) {
        return block;
      } else {
        ParseTag(statement);
      }
      if (kind != Token::Kind::kText) tokens_.ExpectTagEnd();
      block.push_back(std::move(statement));
    }
    if (ends.size() > 0) tokens_.Reject(fmt::format("'{}'", *std::rbegin(ends)));
    return block;
  }

 private:
  void ParseTag(Statement& statement) {
    const std::string& tag = tokens_.ExpectName();
    if (tag == "if") {
      ParseIf(statement);
    } else if (tag == "for") {
      ParseFor(statement);
    } else if (tag == "set") {
      ParseSet(statement);
    } else if (tag == "macro") {
      ParseMacro(statement);
    } else if (tag == "filter") {
      ParseCapture(statement, {.value = expressions_.ParseFilter(CapturedText())}, "endfilter");
    } else if (tag == "generation") {
      ParseCapture(statement, {.value = CapturedText()}, "endgeneration");
    } else if ((tag == "break" || tag == "continue") && in_loop_) {
      statement.kind = tag == "break" ? Statement::Kind::kBreak : Statement::Kind::kContinue;
    } else {
      Fail("the tag '{}' is unsupported or out of place", tag);
    }
  }

  Block ParseBody(std::initializer_list<std::string_view> ends, bool in_loop) {
    tokens_.Accept(":");
    tokens_.ExpectTagEnd();
    const bool was_in_loop = std::exchange(in_loop_, in_loop);
    Block body = ParseBlock(ends);
    in_loop_ = was_in_loop;
    return body;
  }

  void ParseIf(Statement& statement) {
    statement.kind = Statement::Kind::kIf;
    do {
      Statement branch = {.kind = Statement::Kind::kBranch, .line = tokens_.Peek().line};
      branch.condition = expressions_.ParseTuple();
      branch.body = ParseBody({"elif", "else", "endif"}, in_loop_);
      statement.body.push_back(std::move(branch));
    } while (tokens_.Accept("elif"));
    if (tokens_.Accept("else")) statement.otherwise = ParseBody({"endif"}, in_loop_);
    tokens_.Expect("endif");
  }

  void ParseFor(Statement& statement) {
    statement.kind = Statement::Kind::kFor;
    statement.target = expressions_.ParseTarget();
    tokens_.Expect("in");
    statement.value = expressions_.ParseOr();
    statement.condition = tokens_.Accept("if") ? expressions_.ParseConditional() : AlwaysTrue();
    statement.body = ParseBody({"else", "endfor"}, /*in_loop=*/true);
    if (tokens_.Accept("else")) statement.otherwise = ParseBody({"endfor"}, in_loop_);
    tokens_.Expect("endfor");
  }

  void ParseSet(Statement& statement) {
    statement.kind = Statement::Kind::kSet;
    statement.target = expressions_.ParseTarget();
    if (tokens_.Accept("=")) {
      statement.value = expressions_.ParseTuple();
      return;
    }
    statement.value = CapturedText();
    ParseCapture(statement, std::exchange(statement, {.line = statement.line}), "endset");
  }

  // `use` is the statement that takes the body's text. More filters may follow.
  void ParseCapture(Statement& statement, Statement use, std::string_view end) {
    statement.kind = Statement::Kind::kCapture;
    use.line = statement.line;
    while (tokens_.Accept("|")) use.value = expressions_.ParseFilter(std::move(use.value));
    statement.otherwise.push_back(std::move(use));
    statement.body = ParseBody({end}, /*in_loop=*/false);
    tokens_.Expect(end);
  }

  void ParseMacro(Statement& statement) {
    statement.kind = Statement::Kind::kMacro;
    statement.target = {.kind = Expression::Kind::kVariable, .name = tokens_.ExpectName()};
    tokens_.Expect("(");
    while (!tokens_.Accept(")")) {
      if (!statement.value.operands.empty()) tokens_.Expect(",");
      Expression parameter = {.kind = Expression::Kind::kKeyword, .name = tokens_.ExpectName()};
      parameter.operands.push_back(tokens_.Accept("=") ? expressions_.ParseConditional()
                                                       : Expression());
      statement.value.operands.push_back(std::move(parameter));
    }
    statement.body = ParseBody({"endmacro"}, /*in_loop=*/false);
    tokens_.Expect("endmacro");
  }

  TokenStream tokens_;
  ExpressionParser expressions_{tokens_};
  int depth_ = 0;
  bool in_loop_ = false;
};

}  // namespace

Block ParseSource(std::string_view source, int& line) {
  return StatementParser(Lex(source, line), line).ParseBlock({});
}

}  // namespace spillway::jinja
