#pragma once

#include "server/http/fields.h"
#include "server/service/request.h"

namespace spillway {

// Reads `messages` and the fields that steer the chat template.
Conversation ReadConversation(const Fields& fields);

}  // namespace spillway
