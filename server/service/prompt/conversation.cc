#include "server/service/prompt/conversation.h"

#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "engine/text/grammar/work_budget.h"
#include "server/service/errors.h"
#include "server/service/prompt/template_input.h"
#include "server/service/prompt/template_traits.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

absl::StatusOr<TemplateJson> KwargsForTemplate(const std::string& text,
                                               const TemplateTraits& traits) {
  absl::StatusOr<TemplateJson> kwargs = TemplateJsonReader(kMaxTemplateJsonValues).ReadObject(text);
  if (!kwargs.ok()) return BadField("chat_template_kwargs", "{}", MessageOf(kwargs.status()));
  // Most templates with reasoning have only a switch for it, and no levels of effort.
  const auto effort = kwargs->find("reasoning_effort");
  if (effort != kwargs->end() && effort->is_string()) {
    const std::string asked = *effort;
    *effort = NearestEffort(asked, traits.efforts);
    kwargs->emplace("enable_thinking", asked != "none");
  }
  return kwargs;
}

}  // namespace

absl::StatusOr<TracedText> RenderConversation(const Conversation& conversation,
                                              const ServedModel& model) {
  if (!model.chat_template.ok()) {
    return WithParam(absl::InvalidArgumentError(model.chat_template.status().message()),
                     "messages");
  }
  const ReplySyntax& syntax = model.chat_template->reply_syntax();
  const TemplateTraits& traits = model.template_traits;
  TemplateJsonReader reader(kMaxToolJsonValues);
  SPILLWAY_ASSIGN_OR_RETURN(const TemplateJson tools,
                            ToolsForTemplate(conversation, syntax.tools.style, reader));
  const auto adapted = [&](Workarounds workarounds) -> absl::StatusOr<TemplateJson> {
    TemplateJsonReader rest_of_budget = reader;
    SPILLWAY_ASSIGN_OR_RETURN(TemplateJson messages,
                              MessagesForTemplate(conversation.messages, syntax, rest_of_budget));
    return ApplyWorkarounds(std::move(messages), workarounds, syntax.tools);
  };
  const Workarounds workarounds =
      tools.is_null() ? traits.workarounds : traits.workarounds_with_tools;
  SPILLWAY_ASSIGN_OR_RETURN(const TemplateJson messages, adapted(workarounds));
  SPILLWAY_ASSIGN_OR_RETURN(const TemplateJson kwargs,
                            KwargsForTemplate(conversation.template_kwargs, traits));
  ChatInput input = {.messages = &messages,
                     .tools = &tools,
                     .kwargs = &kwargs,
                     .add_generation_prompt = conversation.add_generation_prompt,
                     .reply_markers = traits.reply_markers};
  const auto render = [&] { return model.chat_template->RenderTraced(input); };
  absl::StatusOr<TracedText> text = Interruptible(render);
  if (!absl::IsInvalidArgument(text.status())) return text;

  // The template may have a rule about the order of messages that no probe found.
  SPILLWAY_ASSIGN_OR_RETURN(const TemplateJson ordered, adapted(workarounds.With(kStrictOrder)));
  input.messages = &ordered;
  if (ordered != messages) {
    if (auto second = Interruptible(render); !absl::IsInvalidArgument(second.status())) {
      return second;
    }
  }
  return WithParam(text.status(), "messages");
}

}  // namespace spillway
