#include "engine/text/jinja/syntax/expression_parser.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "engine/text/jinja/limits.h"

namespace spillway::jinja {
namespace {

using Operands = std::vector<Expression>;
using NodeKind = Expression::Kind;

// A chain such as a + b + c deepens the tree without recursion here, so heights are checked too.
Expression Node(NodeKind kind, Operands operands, std::string_view name = "") {
  Expression node = {.kind = kind, .operands = std::move(operands), .name = std::string(name)};
  for (const Expression& operand : node.operands) {
    node.height = std::max(node.height, operand.height + 1);
  }
  CheckDepth(node.height, kMaxNesting);
  return node;
}

// An initializer list would copy whole trees.
template <typename... Expressions>
Operands MoveToOperands(Expressions&... expressions) {
  Operands operands;
  (operands.push_back(std::move(expressions)), ...);
  return operands;
}

Expression BinaryNode(NodeKind kind, Expression left, Expression right,
                      BinaryOperator apply = nullptr) {
  Expression node = Node(kind, MoveToOperands(left, right));
  node.apply = apply;
  return node;
}

Expression UnaryNode(NodeKind kind, Expression operand, std::string_view name = "") {
  return Node(kind, MoveToOperands(operand), name);
}

Expression Literal(Value value) { return {.literal = std::move(value)}; }

Expression NumberLiteral(std::string text) {
  std::erase(text, '_');
  int64_t integer = 0;
  if (absl::SimpleAtoi(text, &integer)) return Literal(Value::Integer(integer));
  double real = 0;
  if (!absl::SimpleAtod(text, &real)) Fail("'{}' is not a number", text);
  return Literal(Value::Float(real));
}

Expression NameExpression(const std::string& name) {
  if (name == "true" || name == "True") return Literal(Value::Bool(true));
  if (name == "false" || name == "False") return Literal(Value::Bool(false));
  if (name == "none" || name == "None") return Literal(Value::None());
  return Node(NodeKind::kVariable, {}, name);
}

}  // namespace

Expression ExpressionParser::ParseTuple() {
  Expression first = ParseConditional();
  if (!tokens_.At(",")) return first;
  Operands items = MoveToOperands(first);
  while (tokens_.Accept(",") && !tokens_.At(")") && !tokens_.At(Token::Kind::kTagEnd)) {
    items.push_back(ParseConditional());
  }
  return Node(NodeKind::kTuple, std::move(items));
}

Expression ExpressionParser::ParseTarget() {
  const DepthGuard guard(depth_, kMaxNesting);
  Operands targets;
  do {
    if (tokens_.Accept("(")) {
      targets.push_back(ParseTarget());
      tokens_.Expect(")");
      continue;
    }
    Expression target = Node(NodeKind::kVariable, {}, tokens_.ExpectName());
    if (tokens_.Accept(".")) {
      Expression attribute = Literal(Value::String(tokens_.ExpectName()));
      target = BinaryNode(NodeKind::kItem, std::move(target), std::move(attribute));
    }
    targets.push_back(std::move(target));
  } while (tokens_.Accept(","));
  return targets.size() == 1 ? std::move(targets[0]) : Node(NodeKind::kTuple, std::move(targets));
}

Expression ExpressionParser::ParseConditional() {
  const DepthGuard guard(depth_, kMaxNesting);
  Expression value = ParseOr();
  while (tokens_.Accept("if")) {
    Expression condition = ParseOr();
    Expression otherwise = tokens_.Accept("else") ? ParseConditional() : Expression();
    value = Node(NodeKind::kConditional, MoveToOperands(condition, value, otherwise));
  }
  return value;
}

Expression ExpressionParser::ParseOr() {
  Expression left = ParseAnd();
  while (tokens_.Accept("or")) left = BinaryNode(NodeKind::kOr, std::move(left), ParseAnd());
  return left;
}

Expression ExpressionParser::ParseAnd() {
  Expression left = ParseNot();
  while (tokens_.Accept("and")) left = BinaryNode(NodeKind::kAnd, std::move(left), ParseNot());
  return left;
}

Expression ExpressionParser::ParseNot() {
  const DepthGuard guard(depth_, kMaxNesting);
  return tokens_.Accept("not") ? UnaryNode(NodeKind::kNot, ParseNot()) : ParseComparison();
}

BinaryOperator ExpressionParser::AcceptComparison() {
  for (const std::string_view symbol : {"==", "!=", "<", ">", "<=", ">=", "in"}) {
    if (tokens_.Accept(symbol)) return FindOperator(symbol);
  }
  if (!tokens_.At("in", 1) || !tokens_.Accept("not")) return nullptr;
  tokens_.Next();
  return FindOperator("not in");
}

Expression ExpressionParser::ParseComparison() {
  Expression first = ParseArithmetic(0);
  Operands chain = MoveToOperands(first);
  while (const BinaryOperator compare = AcceptComparison()) {
    chain.push_back(UnaryNode(NodeKind::kComparand, ParseArithmetic(0)));
    chain.back().apply = compare;
  }
  return chain.size() == 1 ? std::move(chain[0]) : Node(NodeKind::kComparison, std::move(chain));
}

Expression ExpressionParser::ParseArithmetic(size_t level) {
  constexpr std::pair<std::string_view, size_t> kLevels[] = {
      {"+", 0}, {"-", 0}, {"~", 1}, {"*", 2}, {"/", 2}, {"//", 2}, {"%", 2}, {"**", 3}};
  Expression left = ParseFiltered();
  while (true) {
    const auto* next = std::ranges::find_if(kLevels, [&](auto op) { return tokens_.At(op.first); });
    if (next == std::end(kLevels) || next->second < level) return left;
    const BinaryOperator apply = FindOperator(tokens_.Next());
    left = BinaryNode(NodeKind::kBinary, std::move(left), ParseArithmetic(next->second + 1), apply);
  }
}

Expression ExpressionParser::ParseFiltered() {
  Expression value = ParseUnary();
  while (true) {
    if (tokens_.Accept("|")) {
      value = ParseFilter(std::move(value));
    } else if (tokens_.Accept("is")) {
      value = tokens_.Accept("not") ? UnaryNode(NodeKind::kNot, ParseTest(std::move(value)))
                                    : ParseTest(std::move(value));
    } else {
      return value;
    }
  }
}

Expression ExpressionParser::ParseFilter(Expression input) {
  const std::string& name = tokens_.ExpectName();
  return ParseCall(NodeKind::kFilter, std::move(input), name);
}

// A test's one argument needs no parentheses: `n is divisibleby 3`.
Expression ExpressionParser::ParseTest(Expression input) {
  const std::string& name = tokens_.ExpectName();
  const bool keyword = tokens_.At("else") || tokens_.At("or") || tokens_.At("and");
  const bool bare_argument = (tokens_.At(Token::Kind::kName) && !keyword) ||
                             tokens_.At(Token::Kind::kString) || tokens_.At(Token::Kind::kNumber) ||
                             tokens_.At("[") || tokens_.At("{");
  if (!bare_argument) return ParseCall(NodeKind::kTest, std::move(input), name);
  Expression argument = ParseUnary();
  return Node(NodeKind::kTest, MoveToOperands(input, argument), name);
}

Expression ExpressionParser::ParseUnary() {
  const DepthGuard guard(depth_, kMaxNesting);
  if (tokens_.Accept("-")) return UnaryNode(NodeKind::kNegate, ParseUnary());
  return tokens_.Accept("+") ? ParseUnary() : ParsePostfix(ParsePrimary());
}

Expression ExpressionParser::ParsePostfix(Expression value) {
  while (true) {
    if (tokens_.Accept(".")) {
      value = ParseAttribute(std::move(value));
    } else if (tokens_.Accept("[")) {
      value = ParseSubscript(std::move(value));
    } else if (tokens_.At("(")) {
      value = ParseCall(NodeKind::kCall, std::move(value), "");
    } else {
      return value;
    }
  }
}

Expression ExpressionParser::ParseAttribute(Expression value) {
  if (tokens_.At(Token::Kind::kNumber)) {
    return BinaryNode(NodeKind::kItem, std::move(value), NumberLiteral(tokens_.Next()));
  }
  const std::string& name = tokens_.ExpectName();
  if (tokens_.At("(")) return ParseCall(NodeKind::kMethodCall, std::move(value), name);
  return BinaryNode(NodeKind::kItem, std::move(value), Literal(Value::String(name)));
}

Expression ExpressionParser::ParseSubscript(Expression value) {
  Expression start = tokens_.At(":") ? Expression() : ParseConditional();
  if (tokens_.Accept("]")) return BinaryNode(NodeKind::kItem, std::move(value), std::move(start));
  tokens_.Expect(":");
  Expression stop = tokens_.At(":") || tokens_.At("]") ? Expression() : ParseConditional();
  Expression step = tokens_.Accept(":") && !tokens_.At("]") ? ParseConditional() : Expression();
  tokens_.Expect("]");
  return Node(NodeKind::kSlice, MoveToOperands(value, start, stop, step));
}

bool ExpressionParser::Continues(std::string_view close) {
  if (tokens_.Accept(",")) return !tokens_.Accept(close);
  tokens_.Expect(close);
  return false;
}

Expression ExpressionParser::ParseCall(NodeKind kind, Expression subject, std::string_view name) {
  Operands operands = MoveToOperands(subject);
  for (bool more = tokens_.Accept("(") && !tokens_.Accept(")"); more; more = Continues(")")) {
    operands.push_back(ParseArgument());
  }
  return Node(kind, std::move(operands), name);
}

Expression ExpressionParser::ParseArgument() {
  if (tokens_.At("*") || tokens_.At("**")) {
    const std::string& stars = tokens_.Next();
    return UnaryNode(NodeKind::kUnpack, ParseConditional(), stars);
  }
  if (!tokens_.At("=", 1)) return ParseConditional();
  const std::string& keyword = tokens_.ExpectName();
  tokens_.Next();
  return UnaryNode(NodeKind::kKeyword, ParseConditional(), keyword);
}

Expression ExpressionParser::ParsePrimary() {
  if (tokens_.At(Token::Kind::kName)) return NameExpression(tokens_.Next());
  if (tokens_.At(Token::Kind::kNumber)) return NumberLiteral(tokens_.Next());
  if (tokens_.At(Token::Kind::kString)) {
    std::string text;
    while (tokens_.At(Token::Kind::kString)) text += tokens_.Next();
    return Literal(Value::String(text));
  }
  if (tokens_.Accept("[")) return ParseCollection(NodeKind::kList, "]");
  if (tokens_.Accept("{")) return ParseCollection(NodeKind::kDict, "}");
  if (!tokens_.Accept("(")) tokens_.Reject("an expression");
  Expression inner = tokens_.At(")") ? Node(NodeKind::kTuple, {}) : ParseTuple();
  tokens_.Expect(")");
  return inner;
}

Expression ExpressionParser::ParseCollection(NodeKind kind, std::string_view close) {
  Operands items;
  for (bool more = !tokens_.Accept(close); more; more = Continues(close)) {
    items.push_back(ParseConditional());
    if (kind != NodeKind::kDict) continue;
    tokens_.Expect(":");
    items.push_back(ParseConditional());
  }
  return Node(kind, std::move(items));
}

}  // namespace spillway::jinja
