#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "engine/text/grammar/work_budget.h"
#include "server/service/errors.h"
#include "server/service/prompt/continuation.h"
#include "server/service/prompt/prompts.h"
#include "server/service/prompt/template_input.h"
#include "server/service/prompt/template_traits.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

// Counts the leading tokens that another conversation would share with this prompt. Templates can
// rewrite earlier turns in any way, so the other conversation has to be rendered.
class CommonPrefix {
 public:
  CommonPrefix(std::string_view text, std::span<const int32_t> ids, const ServedModel& model)
      : text_(text), ids_(ids), model_(model) {}

  // Counts back from the prompt's end, which avoids tokenizing a conversation that shares most of
  // it.
  [[nodiscard]] int CountFromEnd(const Conversation& other) const {
    const absl::StatusOr<TracedText> other_text = RenderConversation(other, model_);
    if (!other_text.ok()) return 0;
    auto unshared = text_.end() - std::ranges::mismatch(text_, other_text->str()).in1;
    size_t tokens = ids_.size();
    while (unshared > 0 && tokens > 0) {
      unshared -= std::ssize(model_.tokenizer->TokenBytes(ids_[--tokens]));
    }
    return static_cast<int>(tokens);
  }

  [[nodiscard]] int CountFromStart(const Conversation& other,
                                   std::optional<bool> add_special_tokens) const {
    const absl::StatusOr<TracedText> other_text = RenderConversation(other, model_);
    if (!other_text.ok()) return 0;
    const auto other_ids = model_.tokenizer->EncodeChat(
        *other_text, model_.template_traits.framing_tokens, add_special_tokens);
    if (!other_ids.ok()) return 0;
    return static_cast<int>(std::ranges::mismatch(ids_, *other_ids).in1 - ids_.begin());
  }

 private:
  std::string_view text_;
  std::span<const int32_t> ids_;
  const ServedModel& model_;
};

bool IsInstruction(const ChatMessage& message) {
  return message.role == "system" || message.role == "developer";
}

absl::StatusOr<TemplateJson> ReadKwargs(const std::string& text, const TemplateTraits& traits) {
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

absl::StatusOr<TemplateJson> KwargsForTemplate(const std::string& asked, const ServedModel& model) {
  SPILLWAY_ASSIGN_OR_RETURN(TemplateJson kwargs, ReadKwargs(asked, model.template_traits));
  SPILLWAY_ASSIGN_OR_RETURN(TemplateJson defaults, ReadKwargs(model.server_defaults.template_kwargs,
                                                              model.template_traits));
  // A request that flips the switch must not be left with an effort that contradicts it.
  constexpr const char* kSwitch = "enable_thinking";
  if (kwargs.contains(kSwitch) && kwargs[kSwitch] != defaults.value(kSwitch, TemplateJson())) {
    defaults.erase("reasoning_effort");
  }
  for (auto& [name, value] : defaults.get_ref<TemplateJson::object_t&>()) {
    kwargs.emplace(name, std::move(value));
  }
  return kwargs;
}

// `open` is null unless the last message is to be continued.
absl::StatusOr<TracedText> RenderMessages(const Conversation& conversation, const OpenMessage* open,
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
    if (open != nullptr) SPILLWAY_RETURN_IF_ERROR(open->Mark(messages));
    return ApplyWorkarounds(std::move(messages), workarounds, syntax.tools);
  };
  const Workarounds workarounds =
      tools.is_null() ? traits.workarounds : traits.workarounds_with_tools;
  SPILLWAY_ASSIGN_OR_RETURN(const TemplateJson messages, adapted(workarounds));
  SPILLWAY_ASSIGN_OR_RETURN(const TemplateJson kwargs,
                            KwargsForTemplate(conversation.template_kwargs, model));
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

}  // namespace

absl::StatusOr<TracedText> RenderConversation(const Conversation& conversation,
                                              const ServedModel& model) {
  if (!conversation.continue_final_message) return RenderMessages(conversation, nullptr, model);
  const OpenMessage open(conversation);
  SPILLWAY_ASSIGN_OR_RETURN(const TracedText text, RenderMessages(conversation, &open, model));
  return open.Cut(text);
}

absl::Status CheckDefaultKwargs(const std::string& kwargs, const ServedModel& model) {
  SPILLWAY_RETURN_IF_ERROR(ReadKwargs(kwargs, model.template_traits).status());
  Conversation chat{.messages = {{.role = "user", .content = "?"}}};
  if (!RenderConversation(chat, model).ok()) return absl::OkStatus();
  chat.template_kwargs = kwargs;
  return RenderConversation(chat, model).status();
}

ExpectedReuse ExpectReuse(const Prompt& prompt, std::span<const int32_t> ids,
                          const GenerationRequest& request, const ServedModel& model) {
  // Of several choices, at most one is continued.
  ExpectedReuse reuse = {.output = request.n == 1};
  const auto* conversation = std::get_if<Conversation>(&prompt);
  if (conversation == nullptr) return reuse;
  const absl::StatusOr<TracedText> text = RenderConversation(*conversation, model);
  if (!text.ok()) return reuse;
  const CommonPrefix shared(text->str(), ids, model);
  const ChatMessage question = {.role = "user", .content = "?"};

  Conversation other = *conversation;
  other.add_generation_prompt = other.continue_final_message = false;
  // A message that is continued counts as the start of the reply.
  ChatMessage reply = {.role = "assistant"};
  if (conversation->continue_final_message) {
    reply = std::move(other.messages.back());
    other.messages.pop_back();
  }
  const int messages = shared.CountFromEnd(other);

  if (conversation->add_generation_prompt || conversation->continue_final_message) {
    reply.content += '!';
    other.messages.push_back(std::move(reply));
  }
  other.messages.push_back(question);
  const int next_turn = shared.CountFromEnd(other);

  other.messages.erase(std::ranges::find_if_not(other.messages, IsInstruction),
                       other.messages.end());
  other.messages.push_back(question);
  const int new_chat = shared.CountFromStart(other, request.add_special_tokens);

  reuse.boundaries = {new_chat, next_turn, messages};
  // Templates that drop a reply's reasoning at the next question keep it for the next tool round.
  reuse.output = reuse.output && (next_turn == std::ssize(ids) || !conversation->tools.empty());
  return reuse;
}

}  // namespace spillway
