#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "engine/text/grammar/work_budget.h"
#include "server/service/errors.h"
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
  other.add_generation_prompt = false;
  const int messages = shared.CountFromEnd(other);

  if (conversation->add_generation_prompt) {
    other.messages.push_back({.role = "assistant", .content = "!"});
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
