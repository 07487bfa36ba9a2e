#pragma once

#include <cstddef>
#include <functional>

#include "base/status.h"
#include "server/service/request.h"

namespace spillway {

using TokenCounter = std::function<absl::StatusOr<size_t>(const Conversation&)>;

// Drops the oldest exchanges until the conversation takes at most `budget` tokens, and returns how
// many went. A system message and the last message always stay, even if they exceed the budget.
absl::StatusOr<int> ForgetOldTurns(Conversation& conversation, size_t budget,
                                   const TokenCounter& count_tokens);

}  // namespace spillway
