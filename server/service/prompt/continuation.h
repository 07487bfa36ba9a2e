#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "engine/text/reply/reply_syntax.h"
#include "engine/text/traced_text.h"
#include "server/service/prompt/template_json.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

// Leaves a conversation's last message open for the model to continue. A template may write
// anything around a message, so the text gets a mark at its end, and the prompt is cut there.
class OpenMessage {
 public:
  // The conversation must ask for continue_final_message.
  explicit OpenMessage(const Conversation& conversation);

  // `messages` are the conversation's, as MessagesForTemplate made them.
  absl::Status Mark(TemplateJson& messages) const;
  [[nodiscard]] absl::StatusOr<TracedText> Cut(const TracedText& rendered) const;

 private:
  const Conversation& conversation_;
  const std::string mark_;
};

// Where in a message the model starts to write. The views point into the conversation.
struct ReplyStart {
  bool by_assistant = false;  // the model writes in an assistant's turn
  ReasoningPhase phase = ReasoningPhase::kAfter;
  // What the client has written of the reasoning, if the phase is kInside, or else of the answer.
  std::string_view written;
  std::string_view trimmed_space;  // the end of `written`, if the template has left it out
};

// The conversation must have been validated and encoded as `ids`.
ReplyStart StartOfReply(const Conversation& conversation, std::span<const int32_t> ids,
                        const ServedModel& model);

}  // namespace spillway
