#pragma once

// What a request asks a grammar to enforce.
//
// Every error message in engine/text/grammar continues a sentence, such as "has a schema that is
// not valid JSON". The server puts the name of the request's field in front.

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
  bool strict = false;     // if false, keywords that cannot be enforced are ignored
};

// A reply is optional reasoning, followed by an answer or by tool calls.
struct GrammarSpec {
  AnswerSpec answer;
  std::vector<CallableTool> tools;
  bool calls_required = false;
  bool parallel_calls = true;
  ReplySyntax syntax;
  ReasoningPhase phase = ReasoningPhase::kAfter;
  bool drops_leading_space = false;  // the reply's first space will not reach the client
};

// Checks the limits that are cheap to check, before anything is compiled.
absl::Status CheckSize(const AnswerSpec& answer);
absl::Status CheckSize(const std::vector<CallableTool>& tools);

// The cache key. Specs that need different grammars have different keys.
std::string KeyOf(const GrammarSpec& spec);

}  // namespace spillway
