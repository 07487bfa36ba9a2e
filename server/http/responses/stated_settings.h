#pragma once

#include <string>

#include "server/http/fields.h"
#include "server/service/request.h"

namespace spillway {

// The members with which a response object repeats its request, as JSON text. They are written from
// what was understood, so a skipped tool is not among them. The request must hold a conversation.
std::string StatedSettings(const Fields& fields, const GenerationRequest& request);

}  // namespace spillway
