#pragma once

#include "server/http/fields.h"
#include "server/service/request.h"

namespace spillway {

// Reads whichever field constrains the answer: vLLM's `guided_*` or `structured_outputs`, or
// OpenAI's format object, which is `key` in `holder`. More than one is a fault.
AnswerFormat ReadOutputFormat(const Fields& fields, const Fields& holder, const char* key);

}  // namespace spillway
