#pragma once

#include <cstdint>

#include "server/http/fields.h"
#include "server/service/request.h"

// The fields that every route which generates has in common.

namespace spillway {

SamplingOptions ReadSampling(const Fields& fields);
// `newer_key` is the API's own name for max_tokens, which takes precedence.
StoppingOptions ReadStopping(const Fields& fields, const char* newer_key);
int64_t ReadTopLogprobs(const Fields& fields);

}  // namespace spillway
