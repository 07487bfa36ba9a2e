#include "server/cli/chat/chat_history.h"

namespace spillway {

absl::StatusOr<int> ForgetOldTurns(Conversation& conversation, size_t budget,
                                   const TokenCounter& count_tokens) {
  std::vector<ChatMessage>& messages = conversation.messages;
  const int first = !messages.empty() && messages.front().role == "system" ? 1 : 0;
  int dropped = 0;
  // A question goes with its answer, because templates insist that the roles alternate.
  for (; std::ssize(messages) > first + 2; ++dropped) {
    SPILLWAY_ASSIGN_OR_RETURN(const size_t tokens, count_tokens(conversation));
    if (tokens <= budget) break;
    messages.erase(messages.begin() + first, messages.begin() + first + 2);
  }
  return dropped;
}

}  // namespace spillway
