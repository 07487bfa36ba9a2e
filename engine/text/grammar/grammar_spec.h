#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/status.h"
#include "engine/text/reply/reply_syntax.h"

namespace spillway {

enum class AnswerKind : uint8_t { kText, kJsonObject, kJsonSchema, kRegex, kChoice };

struct AnswerSpec {
  AnswerKind kind = AnswerKind::kText;
  std::string source;  // the schema or the pattern
  std::vector<std::string> choices;
};

struct CallableTool {
  std::string name;
  std::string parameters;  // the text of a JSON Schema; empty for a tool that takes none
  bool strict = false;     // otherwise what cannot be enforced is left out, not refused
};

// All that a reply may be: reasoning, and then an answer or calls.
struct GrammarSpec {
  AnswerSpec answer;
  std::vector<CallableTool> tools;
  bool calls_required = false;
  bool parallel_calls = true;
  ReplySyntax syntax;
  ReasoningPhase phase = ReasoningPhase::kAfter;
  bool drops_leading_space = false;  // the reply's first space will not reach the client
};

// In this layer, an error's message reads on from the name of the field at fault.

// The limits that take no time to check.
absl::Status CheckSize(const AnswerSpec& answer);
absl::Status CheckSize(const std::vector<CallableTool>& tools);

// Equal for equal specs only.
std::string KeyOf(const GrammarSpec& spec);

}  // namespace spillway
