#include "engine/text/jinja/error.h"
#include "engine/text/jinja/evaluator.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/jinja/values/containers.h"
#include "engine/text/jinja/values/printing.h"

namespace spillway::jinja {

// While it lives, assignments go to a new scope inside `parent`.
class Evaluator::NestedScope {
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

Evaluator::Evaluator(const Dict& variables, int& line)
    : scope_(std::make_shared<Scope>()), line_(line) {
  for (const auto& [name, value] : variables) scope_->variables[name.string()] = value;
}

Evaluator::~Evaluator() {
  for (const std::shared_ptr<Namespace>& space : namespaces_) space->Clear();
}

TracedText Evaluator::Render(const Block& block) {
  TracedText output;
  Run(block, output);
  return output;
}

Evaluator::Flow Evaluator::Run(const Block& block, TracedText& output) {
  const DepthGuard guard(depth_, kMaxCallDepth);
  for (const Statement& statement : block) {
    if (const Flow flow = Run(statement, output); flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

Evaluator::Flow Evaluator::Run(const Statement& statement, TracedText& output) {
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

Evaluator::Flow Evaluator::RunIf(const Statement& statement, TracedText& output) {
  for (const Statement& branch : statement.body) {
    line_ = branch.line;
    if (Evaluate(branch.condition).truthy()) return Run(branch, output);
  }
  return Run(statement.otherwise, output);
}

Value Evaluator::ItemsOfLoop(const Statement& statement) {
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

Evaluator::Flow Evaluator::RunFor(const Statement& statement, TracedText& output) {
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

void Evaluator::RunCapture(const Statement& statement, TracedText& output) {
  Value text;
  {
    const NestedScope scope(*this);
    text = Value::String(Render(statement.body));
  }
  scope_->variables[kCapturedText] = text;
  Run(statement.otherwise, output);
}

void Evaluator::DefineMacro(const Statement& macro) {
  // The scope owns the macro, so the macro must not own the scope.
  const auto call = [this, &macro, outer = std::weak_ptr(scope_)](const Arguments& arguments) {
    return CallMacro(macro, outer.lock(), arguments);
  };
  Assign(macro.target, MakeFunction(call));
}

Value Evaluator::CallMacro(const Statement& macro, std::shared_ptr<Scope> outer,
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

void Evaluator::Assign(const Expression& target, const Value& value) {
  Meter::Step();
  if (target.kind == Expression::Kind::kVariable) {
    scope_->variables[target.name] = value;
    return;
  }
  if (target.kind == Expression::Kind::kItem) {
    Evaluate(target.operands[0]).object().SetAttribute(target.operands[1].literal.string(), value);
    return;
  }
  const Value items = ItemsOf(value);
  if (items.list().size() != target.operands.size()) {
    Fail("cannot unpack {} values into {} names", items.list().size(), target.operands.size());
  }
  for (size_t i = 0; i < target.operands.size(); ++i) Assign(target.operands[i], items.list()[i]);
}

}  // namespace spillway::jinja
