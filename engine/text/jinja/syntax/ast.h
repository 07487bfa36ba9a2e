#pragma once

// The abstract syntax tree of a template.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/jinja/values/operators.h"
#include "engine/text/jinja/values/value.h"

namespace spillway::jinja {

struct Expression {
  // Each comment lists the operands.
  enum class Kind : uint8_t {
    kLiteral,  // none; an omitted expression is the literal Undefined
    kVariable,
    kList,
    kTuple,
    kDict,         // key, value, key, value...
    kItem,         // container, key
    kSlice,        // sequence, start, stop, step
    kCall,         // function, arguments...
    kMethodCall,   // receiver, arguments...
    kFilter,       // input, arguments...
    kTest,         // input, arguments...
    kKeyword,      // the value of a named argument
    kUnpack,       // the list after * or the mapping after **, among arguments
    kNot,          // operand
    kNegate,       // operand
    kBinary,       // left, right
    kComparison,   // first, kComparands...: a < b <= c
    kComparand,    // the right side of one comparison
    kAnd,          // left, right
    kOr,           // left, right
    kConditional,  // condition, if true, if false
  };

  Kind kind = Kind::kLiteral;
  std::vector<Expression> operands;
  std::string name;  // of a variable, method, filter, test or keyword
  Value literal;
  BinaryOperator apply = nullptr;
  int height = 1;
};

struct Statement {
  enum class Kind : uint8_t {
    kOutput,   // `value`
    kIf,       // the first kBranch of `body` that holds, else `otherwise`
    kBranch,   // `body` if `condition`
    kFor,      // for `target` in `value` if `condition`: `body`, else `otherwise`
    kSet,      // `target` = `value`
    kCapture,  // renders `body` in a new scope; kCapturedText names the result for `otherwise`
    kMacro,    // `target` runs `body`; the operands of `value` are its parameters, as kKeywords
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kOutput;
  int line = 0;
  Expression target;
  Expression value;
  Expression condition;
  std::vector<Statement> body;
  std::vector<Statement> otherwise;
};

using Block = std::vector<Statement>;

// The name has a space, so that it cannot clash with a variable of the template.
inline constexpr const char* kCapturedText = "captured text";

// Parses a template's source. If it throws Error, `line` is the line at fault.
Block ParseSource(std::string_view source, int& line);

}  // namespace spillway::jinja
