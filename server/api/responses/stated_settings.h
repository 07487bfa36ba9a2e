#pragma once

#include <string>
#include <string_view>

#include "server/api/fields.h"
#include "server/service/request.h"

namespace spillway {

// The members with which a response object repeats its request, as JSON text. They are written from
// what was understood, and `tools` is the entries of that list. The request must hold a
// conversation.
std::string StatedSettings(const Fields& fields, const GenerationRequest& request,
                           std::string_view tools);

}  // namespace spillway
