#pragma once

#include "server/api/fields.h"
#include "server/service/request.h"

namespace spillway {

// Reads whichever field constrains the answer, be it OpenAI's or another server's. More than one is
// a fault.
AnswerFormat ReadAnswerFormat(const Fields& fields);

}  // namespace spillway
