#include <span>

#include "engine/text/jinja/builtins/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/evaluator.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/jinja/values/containers.h"

namespace spillway::jinja {
namespace {

Value CallMethod(const Value& self, const std::string& name, const Arguments& arguments) {
  if (const Builtin* method = FindMethod(self, name)) return method->apply(self, arguments);
  const Value function = GetItem(self, Value::String(name));
  if (!function.is_object()) Fail("{} has no method '{}'", self.type_name(), name);
  return function.object().Call(arguments);
}

void Spread(const Value& collection, bool by_name, Arguments& arguments) {
  Meter::Allocate(LengthOf(collection) * sizeof(Dict::value_type));
  if (by_name) {
    for (const auto& [key, value] : collection.dict()) {
      Meter::Allocate(key.string().size());
      arguments.named.emplace_back(key.string(), value);
    }
    return;
  }
  const Value items = ItemsOf(collection);
  for (const Value& item : items.list()) arguments.positional.push_back(item);
}

}  // namespace

Value Evaluator::Evaluate(const Expression& expression) {
  Meter::Step();
  const DepthGuard guard(depth_, kMaxCallDepth);
  switch (expression.kind) {
    case Expression::Kind::kLiteral:
      return expression.literal;
    case Expression::Kind::kVariable:
      return EvaluateVariable(expression.name);
    case Expression::Kind::kList:
    case Expression::Kind::kTuple:
    case Expression::Kind::kDict:
    case Expression::Kind::kSlice:
      return EvaluateCollection(expression);
    case Expression::Kind::kCall:
    case Expression::Kind::kMethodCall:
    case Expression::Kind::kFilter:
    case Expression::Kind::kTest:
      return EvaluateCall(expression);
    case Expression::Kind::kComparison:
      return EvaluateComparison(expression);
    default:
      return EvaluateOperation(expression);
  }
}

Value Evaluator::EvaluateVariable(const std::string& name) {
  for (const Scope* scope = scope_.get(); scope != nullptr; scope = scope->parent.get()) {
    Meter::Scan(name.size());
    const auto found = scope->variables.find(name);
    if (found != scope->variables.end()) return found->second;
  }
  if (name == "namespace") {
    return MakeFunction([this](const Arguments& arguments) { return MakeNamespace(arguments); });
  }
  const Builtin* function = FindFunction(name);
  if (function == nullptr) return Value::Undefined(name);
  return MakeFunction(
      [function](const Arguments& arguments) { return function->apply({}, arguments); });
}

Value Evaluator::MakeNamespace(const Arguments& arguments) {
  Dict entries = EntriesOf(arguments);
  Meter::Allocate(sizeof(Namespace) + ((entries.size() + 1) * sizeof(Dict::value_type)));
  namespaces_.push_back(std::make_shared<Namespace>(std::move(entries)));
  return Value::FromObject(namespaces_.back());
}

Value Evaluator::EvaluateCollection(const Expression& expression) {
  List items;
  for (const Expression& operand : expression.operands) items.push_back(Evaluate(operand));
  if (expression.kind == Expression::Kind::kSlice) {
    return GetSlice(items[0], items[1], items[2], items[3]);
  }
  if (expression.kind != Expression::Kind::kDict) {
    const bool tuple = expression.kind == Expression::Kind::kTuple;
    return Value::FromList(std::move(items), tuple ? Value::Kind::kTuple : Value::Kind::kList);
  }
  Dict entries;
  for (size_t i = 0; i < items.size(); i += 2) SetEntry(entries, items[i], items[i + 1]);
  return Value::FromDict(std::move(entries));
}

Value Evaluator::EvaluateCall(const Expression& expression) {
  const Value subject = Evaluate(expression.operands[0]);
  Arguments arguments;
  for (const Expression& operand : std::span(expression.operands).subspan(1)) {
    if (operand.kind == Expression::Kind::kKeyword) {
      arguments.named.emplace_back(operand.name, Evaluate(operand.operands[0]));
    } else if (operand.kind == Expression::Kind::kSpread) {
      Spread(Evaluate(operand.operands[0]), operand.name == "**", arguments);
    } else {
      arguments.positional.push_back(Evaluate(operand));
    }
  }
  switch (expression.kind) {
    case Expression::Kind::kFilter:
      return ApplyFilter(expression.name, subject, arguments);
    case Expression::Kind::kTest:
      return Value::Bool(ApplyTest(expression.name, subject, arguments));
    case Expression::Kind::kMethodCall:
      return CallMethod(subject, expression.name, arguments);
    default:
      return subject.object().Call(arguments);
  }
}

Value Evaluator::EvaluateComparison(const Expression& expression) {
  Value left = Evaluate(expression.operands[0]);
  for (const Expression& comparand : std::span(expression.operands).subspan(1)) {
    Value right = Evaluate(comparand.operands[0]);
    if (!comparand.apply(left, right).truthy()) return Value::Bool(false);
    left = std::move(right);
  }
  return Value::Bool(true);
}

Value Evaluator::EvaluateOperation(const Expression& expression) {
  const std::vector<Expression>& operands = expression.operands;
  const Value first = Evaluate(operands[0]);
  switch (expression.kind) {
    case Expression::Kind::kItem:
      return GetItem(first, Evaluate(operands[1]));
    case Expression::Kind::kNot:
      return Value::Bool(!first.truthy());
    case Expression::Kind::kNegate:
      return Negate(first);
    case Expression::Kind::kAnd:
      return first.truthy() ? Evaluate(operands[1]) : first;
    case Expression::Kind::kOr:
      return first.truthy() ? first : Evaluate(operands[1]);
    case Expression::Kind::kConditional:
      return Evaluate(operands[first.truthy() ? 1 : 2]);
    default:
      return expression.apply(first, Evaluate(operands[1]));
  }
}

}  // namespace spillway::jinja
