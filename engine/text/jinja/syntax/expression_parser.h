#pragma once

#include <string_view>

#include "engine/text/jinja/syntax/ast.h"
#include "engine/text/jinja/syntax/lexer.h"

namespace spillway::jinja {

// A recursive-descent parser of expressions. It follows Jinja's precedence, in which filters and
// tests bind more tightly than any operator. It throws Error.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  // Parses one expression, or several with commas between them, which make a tuple.
  Expression ParseTuple();
  Expression ParseConditional();
  // Parses an expression, but not an `if` that follows it.
  Expression ParseOr();
  // Parses what `for` and `set` assign to: a name, a namespace's attribute, or a tuple of targets.
  Expression ParseTarget();
  // Parses a filter's name and arguments.
  Expression ParseFilter(Expression input);

 private:
  Expression ParseAnd();
  Expression ParseNot();
  Expression ParseComparison();
  Expression ParseArithmetic(size_t level);
  Expression ParseFiltered();
  Expression ParseTest(Expression input);
  Expression ParseUnary();
  Expression ParsePostfix(Expression value);
  Expression ParseAttribute(Expression value);
  Expression ParseSubscript(Expression value);
  Expression ParseCall(Expression::Kind kind, Expression subject, std::string_view name);
  Expression ParseArgument();
  Expression ParsePrimary();
  Expression ParseCollection(Expression::Kind kind, std::string_view close);
  BinaryOperator AcceptComparison();
  // Consumes the comma or closing bracket after an item, and returns whether another item follows.
  bool Continues(std::string_view close);

  TokenStream& tokens_;
  int depth_ = 0;
};

}  // namespace spillway::jinja
