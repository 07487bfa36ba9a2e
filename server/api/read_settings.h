#pragma once

#include <cstdint>
#include <optional>

#include "server/api/fields.h"
#include "server/service/request.h"

// The fields that every route which generates has in common, under OpenAI's names and under those
// that the clients of other servers send.

namespace spillway {

SamplingOptions ReadSampling(const Fields& fields);
// `fallback_max_tokens` is the route's limit for a request that says nothing about one.
StoppingOptions ReadStopping(const Fields& fields, std::optional<int64_t> fallback_max_tokens);
int64_t ReadChoiceCount(const Fields& fields);
int64_t ReadTopLogprobs(const Fields& fields);
// Whether the text keeps the stop string that ended it.
bool ReadKeepsStop(const Fields& fields);

}  // namespace spillway
