#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "engine/text/jinja/syntax/ast.h"
#include "engine/text/jinja/values/objects.h"

namespace spillway::jinja {

// Walks the syntax tree for one render. It throws Error, and keeps `line` at the statement that it
// has reached.
class Evaluator {
 public:
  // The variables must outlive the evaluator. Their keys are strings, and of two with the same name
  // the later one wins.
  Evaluator(const Dict& variables, int& line);
  ~Evaluator();
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  TracedText Render(const Block& block);

 private:
  struct Scope {
    std::shared_ptr<Scope> parent;
    std::unordered_map<std::string_view, Value> variables;
  };
  class NestedScope;
  enum class Flow : uint8_t { kNext, kBreak, kContinue };

  Flow Run(const Block& block, TracedText& output);
  Flow Run(const Statement& statement, TracedText& output);
  Flow RunIf(const Statement& statement, TracedText& output);
  Flow RunFor(const Statement& statement, TracedText& output);
  Value ItemsOfLoop(const Statement& statement);
  void RunCapture(const Statement& statement, TracedText& output);
  void DefineMacro(const Statement& macro);
  Value CallMacro(const Statement& macro, std::shared_ptr<Scope> outer, const Arguments& arguments);
  void Assign(const Expression& target, const Value& value);

  Value Evaluate(const Expression& expression);
  Value EvaluateVariable(const std::string& name);
  Value EvaluateCollection(const Expression& expression);
  Value EvaluateCall(const Expression& expression);
  Value EvaluateComparison(const Expression& expression);
  Value EvaluateOperation(const Expression& expression);
  Value MakeNamespace(const Arguments& arguments);

  std::shared_ptr<Scope> scope_;
  std::vector<std::shared_ptr<Namespace>> namespaces_;
  int depth_ = 0;
  int& line_;
};

}  // namespace spillway::jinja
