#include "server/service/grammar/reply_grammars.h"

#include <algorithm>
#include <utility>

#include "server/service/errors.h"
#include "server/service/prompt/continuation.h"

namespace spillway {
namespace {

absl::Status BlameField(std::string_view param, absl::Status status) {
  return absl::IsInvalidArgument(status) ? BadField(param, "{}", MessageOf(status)) : status;
}

AnswerKind AnswerKindOf(AnswerFormat::Kind kind) {
  switch (kind) {
    case AnswerFormat::Kind::kText:
      break;
    case AnswerFormat::Kind::kJsonObject:
      return AnswerKind::kJsonObject;
    case AnswerFormat::Kind::kJsonSchema:
      return AnswerKind::kJsonSchema;
    case AnswerFormat::Kind::kRegex:
      return AnswerKind::kRegex;
    case AnswerFormat::Kind::kChoice:
      return AnswerKind::kChoice;
  }
  return AnswerKind::kText;
}

// Adds no tools unless the request needs its calls to be enforced.
void AddCallableTools(const Conversation& conversation, GrammarSpec& spec) {
  const ToolChoice& choice = conversation.tool_choice;
  if (choice.mode == ToolChoice::Mode::kNone || spec.syntax.tools.style == ToolStyle::kNone) return;
  const bool required = choice.mode == ToolChoice::Mode::kRequired;
  bool any_strict = false;
  for (const Tool& tool : conversation.tools) {
    const bool named = std::ranges::find(choice.names, tool.name) != choice.names.end();
    if (!named && !choice.names.empty()) continue;
    const bool strict = tool.strict.value_or(false);
    any_strict = any_strict || strict;
    spec.tools.push_back({.name = tool.name,
                          .parameters = strict || required ? tool.parameters : "{}",
                          .strict = strict});
  }
  if (!required && !any_strict && spec.answer.kind == AnswerKind::kText) spec.tools.clear();
  if (spec.tools.empty()) return;
  spec.calls_required = required;
  spec.parallel_calls = choice.parallel;
  if (required) spec.answer = {};
}

}  // namespace

std::string GrammarParam(const AnswerFormat& format) {
  if (format.kind == AnswerFormat::Kind::kText) return "tools";
  return format.param.empty() ? "response_format" : format.param;
}

absl::StatusOr<bool> ReplyGrammars::AddPrompt(const Prompt& prompt, const TokenIds& ids,
                                              const GenerationRequest& request,
                                              const ServedModel& model) {
  const AnswerFormat& format = request.format;
  format_param_ = GrammarParam(format);
  GrammarSpec spec{.answer = {AnswerKindOf(format.kind), format.source, format.choices}};
  SPILLWAY_RETURN_IF_ERROR(BlameField(format_param_, CheckSize(spec.answer)));
  const auto* conversation = std::get_if<Conversation>(&prompt);
  const ReplyStart start =
      conversation != nullptr ? StartOfReply(*conversation, ids, model) : ReplyStart();
  if (start.by_assistant) {
    spec.phase = start.phase;
    spec.syntax = model.chat_template->reply_syntax();
    AddCallableTools(*conversation, spec);
    SPILLWAY_RETURN_IF_ERROR(BlameField("tools", CheckSize(spec.tools)));
  }
  if (spec.tools.empty() && spec.answer.kind == AnswerKind::kText) return false;

  const Tokenizer& tokenizer = *model.tokenizer;
  const auto is_hidden = [&](int32_t id) {
    return request.output.skip_special_tokens && tokenizer.IsSpecial(id);
  };
  const bool starts_text =
      start.written.empty() && (start.by_assistant || std::ranges::all_of(ids, is_hidden));
  spec.drops_leading_space = tokenizer.strips_leading_space() && starts_text;
  // Calls follow whatever text the client has written, but a formatted answer includes it.
  const bool resumes =
      spec.answer.kind != AnswerKind::kText && spec.phase == ReasoningPhase::kAfter;
  const std::string_view written = resumes ? start.written : "";
  // The prompts of one request nearly always have the same grammar.
  if (std::string key = KeyOf(spec); key != last_key_ || written != pending_.back().written) {
    last_key_ = std::move(key);
    bytes_ += 2 * last_key_.size() + written.size();
    pending_.push_back({.spec = std::move(spec), .written = std::string(written)});
  }
  return true;
}

void ReplyGrammars::AddChoice(std::weak_ptr<ChoiceConstraint> constraint) {
  pending_.back().constraints.push_back(std::move(constraint));
}

absl::Status ReplyGrammars::Pending::Resume(const std::shared_ptr<const Grammar>& grammar) const {
  if (written.empty()) return absl::OkStatus();
  for (const auto& weak : constraints) {
    if (const auto constraint = weak.lock()) {
      SPILLWAY_RETURN_IF_ERROR(constraint->Resume(grammar, written));
    }
  }
  return absl::OkStatus();
}

void ReplyGrammars::Pending::Start(const std::shared_ptr<const Grammar>& grammar) const {
  for (const auto& weak : constraints) {
    if (const auto constraint = weak.lock()) constraint->Start(grammar);
  }
}

bool ReplyGrammars::StartCached(GrammarCompiler& compiler) {
  for (; !pending_.empty(); pending_.pop_back()) {
    const auto grammar = compiler.Find(pending_.back().spec);
    // Reading a given start may be as slow as compiling, so it is left to the same threads.
    if (!grammar || !pending_.back().written.empty()) return false;
    pending_.back().Start(grammar);
  }
  return true;
}

absl::Status ReplyGrammars::CompileAndStart(GrammarCompiler& compiler, std::stop_token stop) {
  for (; !pending_.empty(); pending_.pop_back()) {
    const Pending& pending = pending_.back();
    const GrammarSpec& spec = pending.spec;
    const bool has_answer = spec.answer.kind != AnswerKind::kText;
    // The answer is compiled alone first, so that an error names the right field.
    if (has_answer && !spec.tools.empty()) {
      SPILLWAY_RETURN_IF_ERROR(
          BlameField(format_param_, compiler.Compile({.answer = spec.answer}, stop).status()));
    }
    const auto grammar = compiler.Compile(spec, stop);
    SPILLWAY_RETURN_IF_ERROR(
        BlameField(spec.tools.empty() ? format_param_ : "tools", grammar.status()));
    SPILLWAY_RETURN_IF_ERROR(pending.Resume(*grammar));
    pending.Start(*grammar);
  }
  return absl::OkStatus();
}

}  // namespace spillway
