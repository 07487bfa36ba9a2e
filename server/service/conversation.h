#pragma once

#include <string>

#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

// Checks a conversation, and writes it out with the model's chat template.
absl::StatusOr<std::string> RenderConversation(const Conversation& conversation,
                                               const ServedModel& model);

}  // namespace spillway
