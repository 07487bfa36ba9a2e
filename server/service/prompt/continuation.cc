#include "server/service/prompt/continuation.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "engine/text/reply/text_cursor.h"
#include "engine/text/utf8.h"
#include "server/service/errors.h"
#include "server/service/random_ids.h"

namespace spillway {
namespace {

constexpr std::string_view kContinueField = "continue_final_message";

std::string_view WithoutLeading(std::string_view bytes, std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(bytes), text.size()));
}

// A client may write the reasoning into the content, with its markers.
void FindPhaseInContent(const ReasoningSyntax& syntax, ReplyStart& start) {
  if (syntax.open.empty()) return;
  const std::string_view text = WithoutLeading(kJsonSpace, start.written);
  if (const size_t close = text.find(syntax.close); close != std::string_view::npos) {
    start.written = WithoutLeading("\n", text.substr(close + syntax.close.size()));
  } else if (text.starts_with(syntax.open)) {
    start.phase = ReasoningPhase::kInside;
    start.written = WithoutLeading("\n", text.substr(syntax.open.size()));
  }
}

bool EndsInSpace(std::span<const int32_t> ids, const Tokenizer& tokenizer) {
  for (const int32_t id : ids | std::views::reverse) {
    const std::string_view bytes = tokenizer.TokenBytes(id);
    if (!bytes.empty()) return kJsonSpace.find(bytes.back()) != std::string_view::npos;
  }
  return false;
}

}  // namespace

// The mark is random, so that no message holds it, and all digits, since templates may change the
// case of letters.
OpenMessage::OpenMessage(const Conversation& conversation)
    : conversation_(conversation), mark_(fmt::format("9{:020}", RandomBits())) {}

absl::Status OpenMessage::Mark(TemplateJson& messages) const {
  const ChatMessage& last = conversation_.messages.back();
  if (conversation_.add_generation_prompt) {
    return BadField(kContinueField, "cannot go with add_generation_prompt; set that to false");
  }
  if (!last.tool_calls.empty()) {
    return BadField(kContinueField, "cannot continue a message with tool calls; add their results");
  }
  if (conversation_.continues_reasoning && (last.role != "assistant" || !last.content.empty())) {
    return BadField(kContinueField,
                    "continues reasoning only in an assistant's message without content");
  }
  // The space shows whether the template trims the text.
  const auto mark = [&, &entry = messages.back()](const char* key) {
    entry[key] = entry.value(key, "") + mark_ + ' ';
  };
  if (conversation_.continues_reasoning) {
    mark("reasoning_content");
    mark("thinking");
  } else {
    mark("content");
  }
  return absl::OkStatus();
}

absl::StatusOr<TracedText> OpenMessage::Cut(const TracedText& rendered) const {
  const std::string_view text = rendered.str();
  size_t end = text.rfind(mark_);
  if (end == std::string_view::npos || text.find(mark_) != end) {
    return BadField(kContinueField,
                    "needs a chat template that writes the last message's {} once; leave it out",
                    conversation_.continues_reasoning ? "reasoning_content" : "content");
  }
  if (!text.substr(end + mark_.size()).starts_with(' ')) {
    // The mark kept the text from being trimmed. Line breaks that end the turn's header stay.
    for (size_t start = end; start > 0; end = start) {
      const char32_t last = PreviousCodePoint(text, start);
      const bool by_client = rendered.OriginOf(text.substr(start, end - start)) == Origin::kClient;
      if (last != U' ' && !(by_client && IsWhiteSpace(last))) break;
    }
  }
  return rendered.Copy(text.substr(0, end));
}

ReplyStart StartOfReply(const Conversation& conversation, std::span<const int32_t> ids,
                        const ServedModel& model) {
  const ReasoningSyntax& syntax = model.chat_template->reply_syntax().reasoning;
  if (!conversation.continue_final_message) {
    return {.by_assistant = conversation.add_generation_prompt,
            .phase = PhaseAfterPrompt(syntax, *model.tokenizer, ids)};
  }
  const ChatMessage& last = conversation.messages.back();
  ReplyStart start{.by_assistant = last.role == "assistant", .written = last.content};
  if (conversation.continues_reasoning) {
    if (!syntax.open.empty()) start.phase = ReasoningPhase::kInside;
    start.written = last.reasoning_content;
  } else if (start.by_assistant && WithoutLeading(kJsonSpace, last.content).empty()) {
    start.phase = PhaseAfterPrompt(syntax, *model.tokenizer, ids);
  } else if (start.by_assistant) {
    FindPhaseInContent(syntax, start);
  }
  if (!EndsInSpace(ids, *model.tokenizer)) {
    start.trimmed_space = start.written.substr(start.written.find_last_not_of(kJsonSpace) + 1);
  }
  return start;
}

}  // namespace spillway
