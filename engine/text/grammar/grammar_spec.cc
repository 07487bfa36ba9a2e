#include "engine/text/grammar/grammar_spec.h"

#include "engine/text/grammar/grammar_limits.h"

namespace spillway {
namespace {

absl::Status CheckSourceBytes(size_t bytes) {
  if (bytes <= kMaxGrammarSourceBytes) return absl::OkStatus();
  return InvalidArgument("has {} bytes to enforce; send at most {}", bytes, kMaxGrammarSourceBytes);
}

}  // namespace

absl::Status CheckSize(const AnswerSpec& answer) {
  const size_t count = answer.choices.size();
  if (answer.kind == AnswerKind::kChoice && (count == 0 || count > kMaxGrammarChoices)) {
    return InvalidArgument("has {} choices; send 1 to {}", count, kMaxGrammarChoices);
  }
  size_t bytes = answer.source.size();
  for (const std::string& choice : answer.choices) bytes += choice.size();
  return CheckSourceBytes(bytes);
}

absl::Status CheckSize(const std::vector<CallableTool>& tools) {
  size_t bytes = 0;
  for (const CallableTool& tool : tools) bytes += tool.name.size() + tool.parameters.size();
  return CheckSourceBytes(bytes);
}

std::string KeyOf(const GrammarSpec& spec) {
  std::string key = fmt::format("{} {} {} {} {} {} {} ", static_cast<int>(spec.answer.kind),
                                spec.answer.choices.size(), spec.calls_required,
                                spec.parallel_calls, static_cast<int>(spec.syntax.tools.style),
                                static_cast<int>(spec.phase), spec.drops_leading_space);
  const auto add = [&](std::string_view text) { key += fmt::format("{}:{}", text.size(), text); };
  const ReasoningSyntax& reasoning = spec.syntax.reasoning;
  for (const std::string_view piece : {reasoning.open, reasoning.close, reasoning.gap}) add(piece);
  add(spec.answer.source);
  for (const std::string& choice : spec.answer.choices) add(choice);
  for (const CallableTool& tool : spec.tools) {
    add(tool.name);
    add(tool.parameters);
    key += tool.strict ? 's' : 'l';
  }
  return key;
}

}  // namespace spillway
