#include "engine/text/jinja/evaluator.h"

#include <memory>
#include <span>
#include <unordered_map>
#include <utility>

#include "engine/text/jinja/builtins/builtins.h"
#include "engine/text/jinja/error.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/jinja/values/containers.h"
#include "engine/text/jinja/values/printing.h"

namespace spillway::jinja {
namespace {

Value CallMethod(const Value& self, const std::string& name, const Arguments& arguments) {
  if (const Builtin* method = FindMethod(self, name)) return method->apply(self, arguments);
  const Value function = GetItem(self, Value::String(name));
  if (!function.is_object()) Fail("{} has no method '{}'", self.type_name(), name);
  return function.object().Call(arguments);
}

void UnpackArguments(const Value& collection, bool by_name, Arguments& arguments) {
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

class Evaluator {
 public:
  Evaluator(const Dict& variables, int& line) : scope_(std::make_shared<Scope>()), line_(line) {
    for (const auto& [name, value] : variables) scope_->variables[name.string()] = value;
  }

  ~Evaluator() {
    for (const std::shared_ptr<Namespace>& space : namespaces_) space->Clear();
  }

  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  TracedText Render(const Block& block) {
    TracedText output;
    Run(block, output);
    return output;
  }

 private:
  struct Scope {
    std::shared_ptr<Scope> parent;
    std::unordered_map<std::string_view, Value> variables;
  };
  enum class Flow : uint8_t { kNext, kBreak, kContinue };

  // While this object lives, assignments go to a new scope inside `parent`.
  class NestedScope {
   public:
    NestedScope(Evaluator& evaluator, std::shared_ptr<Scope> parent)
        : current_(evaluator.scope_),
          saved_(std::exchange(current_, std::make_shared<Scope>(Scope{std::move(parent)}))) {}
    explicit NestedScope(Evaluator& evaluator) : NestedScope(evaluator, evaluator.scope_) {}
    ~NestedScope() { current_ = std::move(saved_); }
    NestedScope(const NestedScope&) = delete;
    NestedScope& operator=(const NestedScope&) = delete;

   private:
    std::shared_ptr<Scope>& current_;
    std::shared_ptr<Scope> saved_;
  };

  Flow Run(const Block& block, TracedText& output) {
    const DepthGuard guard(depth_, kMaxCallDepth);
    for (const Statement& statement : block) {
      if (const Flow flow = Run(statement, output); flow != Flow::kNext) return flow;
    }
    return Flow::kNext;
  }

  Flow Run(const Statement& statement, TracedText& output) {
    Meter::Step();
    line_ = statement.line;
    switch (statement.kind) {
      case Statement::Kind::kOutput:
        AppendValue(output, Evaluate(statement.value));
        break;
      case Statement::Kind::kIf:
        return RunIf(statement, output);
      case Statement::Kind::kBranch:
        return Run(statement.body, output);
      case Statement::Kind::kFor:
        return RunFor(statement, output);
      case Statement::Kind::kSet:
        Assign(statement.target, Evaluate(statement.value));
        break;
      case Statement::Kind::kCapture:
        RunCapture(statement, output);
        break;
      case Statement::Kind::kMacro:
        DefineMacro(statement);
        break;
      case Statement::Kind::kBreak:
        return Flow::kBreak;
      case Statement::Kind::kContinue:
        return Flow::kContinue;
    }
    return Flow::kNext;
  }

  Flow RunIf(const Statement& statement, TracedText& output) {
    for (const Statement& branch : statement.body) {
      line_ = branch.line;
      if (Evaluate(branch.condition).truthy()) return Run(branch, output);
    }
    return Run(statement.otherwise, output);
  }

  Value ItemsOfLoop(const Statement& statement) {
    Value items = ItemsOf(Evaluate(statement.value));
    if (statement.condition.literal.truthy()) return items;
    const NestedScope scope(*this);
    List kept;
    for (const Value& item : items.list()) {
      Assign(statement.target, item);
      if (Evaluate(statement.condition).truthy()) kept.push_back(item);
    }
    return Value::FromList(std::move(kept));
  }

  Flow RunFor(const Statement& statement, TracedText& output) {
    const Value items = ItemsOfLoop(statement);
    // Jinja2 runs the else block unless some pass reached the end of the body.
    bool completed_a_pass = false;
    for (size_t index = 0; index < items.list().size(); ++index) {
      Meter::Step(4);
      const NestedScope scope(*this);
      Assign(statement.target, items.list()[index]);
      scope_->variables["loop"] = MakeLoop(items, index);
      const Flow flow = Run(statement.body, output);
      if (flow == Flow::kBreak) break;
      if (flow == Flow::kNext) completed_a_pass = true;
    }
    if (completed_a_pass) return Flow::kNext;
    const NestedScope scope(*this);
    return Run(statement.otherwise, output);
  }

  void RunCapture(const Statement& statement, TracedText& output) {
    Value text;
    {
      const NestedScope scope(*this);
      text = Value::String(Render(statement.body));
    }
    scope_->variables[kCapturedText] = text;
    Run(statement.otherwise, output);
  }

  void DefineMacro(const Statement& macro) {
    // The scope owns the macro, so the macro must not own the scope.
    const auto call = [this, &macro, outer = std::weak_ptr(scope_)](const Arguments& arguments) {
      return CallMacro(macro, outer.lock(), arguments);
    };
    Assign(macro.target, MakeFunction(call));
  }

  Value CallMacro(const Statement& macro, std::shared_ptr<Scope> outer,
                  const Arguments& arguments) {
    const std::vector<Expression>& parameters = macro.value.operands;
    if (arguments.positional.size() > parameters.size()) {
      Fail("the macro '{}' takes at most {} arguments", macro.target.name, parameters.size());
    }
    const NestedScope scope(*this, std::move(outer));
    for (size_t i = 0; i < parameters.size(); ++i) {
      const Expression& parameter = parameters[i];
      const Value* given = arguments.Find(i, parameter.name);
      const Value value = given == nullptr ? Evaluate(parameter.operands[0]) : *given;
      scope_->variables[parameter.name] = value;
    }
    const int caller_line = line_;
    TracedText text = Render(macro.body);
    line_ = caller_line;
    return Value::String(std::move(text));
  }

  void Assign(const Expression& target, const Value& value) {
    Meter::Step();
    if (target.kind == Expression::Kind::kVariable) {
      scope_->variables[target.name] = value;
      return;
    }
    if (target.kind == Expression::Kind::kItem) {
      Evaluate(target.operands[0])
          .object()
          .SetAttribute(target.operands[1].literal.string(), value);
      return;
    }
    const Value items = ItemsOf(value);
    if (items.list().size() != target.operands.size()) {
      Fail("cannot unpack {} values into {} names", items.list().size(), target.operands.size());
    }
    for (size_t i = 0; i < target.operands.size(); ++i) Assign(target.operands[i], items.list()[i]);
  }

  Value Evaluate(const Expression& expression) {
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

  Value EvaluateVariable(const std::string& name) {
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

  Value MakeNamespace(const Arguments& arguments) {
    Dict entries = EntriesOf(arguments);
    Meter::Allocate(sizeof(Namespace) + ((entries.size() + 1) * sizeof(Dict::value_type)));
    namespaces_.push_back(std::make_shared<Namespace>(std::move(entries)));
    return Value::FromObject(namespaces_.back());
  }

  Value EvaluateCollection(const Expression& expression) {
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

  Value EvaluateCall(const Expression& expression) {
    const Value subject = Evaluate(expression.operands[0]);
    Arguments arguments;
    for (const Expression& operand : std::span(expression.operands).subspan(1)) {
      if (operand.kind == Expression::Kind::kKeyword) {
        arguments.named.emplace_back(operand.name, Evaluate(operand.operands[0]));
      } else if (operand.kind == Expression::Kind::kUnpack) {
        UnpackArguments(Evaluate(operand.operands[0]), operand.name == "**", arguments);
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

  Value EvaluateComparison(const Expression& expression) {
    Value left = Evaluate(expression.operands[0]);
    for (const Expression& comparand : std::span(expression.operands).subspan(1)) {
      Value right = Evaluate(comparand.operands[0]);
      if (!comparand.apply(left, right).truthy()) return Value::Bool(false);
      left = std::move(right);
    }
    return Value::Bool(true);
  }

  Value EvaluateOperation(const Expression& expression) {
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

  std::shared_ptr<Scope> scope_;
  std::vector<std::shared_ptr<Namespace>> namespaces_;
  int depth_ = 0;
  int& line_;
};

}  // namespace

TracedText RenderBlock(const Block& block, const Dict& variables, int& line) {
  return Evaluator(variables, line).Render(block);
}

}  // namespace spillway::jinja
