#include "server/service/reply/reply_rules.h"

#include <algorithm>
#include <set>

namespace spillway {
namespace {

void AddToolsToForm(const Conversation& conversation, ReplyForm& form) {
  const ToolChoice& choice = conversation.tool_choice;
  if (choice.mode == ToolChoice::Mode::kNone) return;
  const std::set<std::string_view> chosen(choice.names.begin(), choice.names.end());
  const bool needs_types = form.syntax.tools.style == ToolStyle::kQwenXml;
  for (const Tool& tool : conversation.tools) {
    if (!chosen.empty() && !chosen.contains(tool.name)) continue;
    ParameterTypes& types = form.tools[tool.name];
    if (needs_types) types = ReadParameterTypes(tool.parameters);
    if (tool.strict.value_or(false)) {
      form.strict_tools.insert(tool.name);
    } else {
      for (const std::string& alias : tool.aliases) form.tools.emplace(alias, types);
    }
  }
}

}  // namespace

std::shared_ptr<const ReplyRules> MakeReplyRules(const Prompt& prompt, const TokenIds& ids,
                                                 const AnswerFormat& format,
                                                 const ServedModel& model) {
  const auto* conversation = std::get_if<Conversation>(&prompt);
  if (conversation == nullptr) return nullptr;
  auto rules = std::make_shared<ReplyRules>();
  ReplyForm& form = rules->form;
  form.syntax = model.chat_template->reply_syntax();
  form.phase = PhaseAfterPrompt(form.syntax.reasoning, *model.tokenizer, ids);
  AddToolsToForm(*conversation, form);
  if (form.phase == ReasoningPhase::kAfter && form.tools.empty()) return nullptr;

  if (form.phase == ReasoningPhase::kAfter) form.syntax.reasoning = {};
  if (form.tools.empty()) form.syntax.tools = {};
  form.formatted = format.kind != AnswerFormat::Kind::kText &&
                   conversation->tool_choice.mode != ToolChoice::Mode::kRequired;
  form.guided = format.kind != AnswerFormat::Kind::kText ||
                conversation->tool_choice.mode == ToolChoice::Mode::kRequired ||
                std::ranges::any_of(conversation->tools,
                                    [](const Tool& tool) { return tool.strict.value_or(false); });
  for (const std::string_view marker : MarkersOf(form.syntax)) {
    if (const auto id = model.tokenizer->FindToken(marker)) rules->marker_tokens.push_back(*id);
  }
  rules->parallel_calls = conversation->tool_choice.parallel;
  return rules;
}

}  // namespace spillway
