#pragma once

#include "engine/text/traced_text.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

// Checks a conversation, and writes it out with the model's chat template. Encode the result
// with Tokenizer::EncodeChat, so that what the client wrote stays text.
absl::StatusOr<TracedText> RenderConversation(const Conversation& conversation,
                                              const ServedModel& model);

}  // namespace spillway
