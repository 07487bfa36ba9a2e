#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include "base/status.h"
#include "server/cli/loading/load_model.h"
#include "server/service/request.h"

namespace spillway {

struct ChatFlags {
  ModelFlags model;
  std::string system;
  std::optional<double> temperature;
  std::optional<int> max_tokens;
  bool no_history = false;
};

// Answers each message typed at a terminal, or each line of other input, on stdout, until the input
// ends.
absl::Status RunChat(const ChatFlags& flags);

using TokenCounter = std::function<absl::StatusOr<size_t>(const Conversation&)>;

// Drops the oldest exchanges until the conversation takes at most `budget` tokens, and returns how
// many were dropped. A system message and the last message always stay, even over the budget.
absl::StatusOr<int> DropOldTurns(Conversation& conversation, size_t budget,
                                 const TokenCounter& count_tokens);

}  // namespace spillway
