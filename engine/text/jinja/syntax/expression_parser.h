#pragma once

#include <string_view>
#include <vector>

#include "engine/text/jinja/syntax/syntax.h"
#include "engine/text/jinja/syntax/token_stream.h"

namespace spillway::jinja {

// Recursive descent with Jinja's precedence, in which filters and tests bind more tightly than any
// operator. Throws Error.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  // An expression, or several with commas between them, which make a tuple.
  Expression ParseTuple();
  Expression ParseConditional();
  // An expression that leaves a following `if` alone.
  Expression ParseOr();
  // What `for` and `set` assign to: a name, a namespace's attribute, or a tuple of targets.
  Expression ParseTarget();
  // A filter's name and arguments.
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
  // After an item of a list: whether another follows. Takes the comma, or the closing bracket.
  bool Continues(std::string_view close);

  TokenStream& tokens_;
  int depth_ = 0;
};

}  // namespace spillway::jinja
