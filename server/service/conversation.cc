#include "server/service/conversation.h"

#include <nlohmann/json.hpp>

#include "server/service/errors.h"
#include "server/service/offered_tools.h"
#include "server/service/request_limits.h"
#include "server/service/template_messages.h"
#include "server/service/tool_limits.h"

namespace spillway {
namespace {

absl::StatusOr<TemplateJson> KwargsForTemplate(const std::string& text) {
  absl::StatusOr<TemplateJson> kwargs = TemplateJsonReader(kMaxTemplateJsonValues).ReadObject(text);
  if (!kwargs.ok()) return BadField("chat_template_kwargs", "{}", MessageOf(kwargs.status()));
  // Most templates that can think have a switch for it, and know of no effort.
  const auto effort = kwargs->find("reasoning_effort");
  if (effort != kwargs->end() && effort->is_string()) {
    kwargs->emplace("enable_thinking", *effort != "none");
  }
  return kwargs;
}

}  // namespace

absl::StatusOr<std::string> RenderConversation(const Conversation& conversation,
                                               const ServedModel& model) {
  if (!model.chat_template.ok()) {
    return WithParam(absl::InvalidArgumentError(model.chat_template.status().message()),
                     "messages");
  }
  const ReplySyntax& syntax = model.chat_template->reply_syntax();
  TemplateJsonReader reader(kMaxToolJsonValues);
  SPILLWAY_ASSIGN_OR_RETURN(const TemplateJson tools,
                            ToolsForTemplate(conversation, syntax.tools.style, reader));
  SPILLWAY_ASSIGN_OR_RETURN(const TemplateJson messages,
                            MessagesForTemplate(conversation.messages, syntax, reader));
  SPILLWAY_ASSIGN_OR_RETURN(const TemplateJson kwargs,
                            KwargsForTemplate(conversation.template_kwargs));
  absl::StatusOr<std::string> text =
      model.chat_template->Render({.messages = &messages,
                                   .tools = &tools,
                                   .kwargs = &kwargs,
                                   .add_generation_prompt = conversation.add_generation_prompt});
  if (!text.ok()) return WithParam(text.status(), "messages");
  return text;
}

}  // namespace spillway
