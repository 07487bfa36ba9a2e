#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "server/api/fields.h"
#include "server/service/request.h"

namespace spillway {

// Reads the settings that all JSON APIs share, under OpenAI's names and under those that clients of
// other servers send. The caller adds the prompts and `logprobs`, whose shapes differ between APIs.
// `fallback_max_tokens` is the route's limit for a request that sets none.
GenerationRequest ReadSettings(const Fields& fields, std::optional<int64_t> fallback_max_tokens);

// Returns an empty text for a value that asks for nothing, such as false.
std::string ReadSuffix(const Fields& fields);

int64_t ReadTopLogprobs(const Fields& fields);

// Reads whichever field constrains the answer, be it OpenAI's or another server's. More than one is
// a fault.
AnswerFormat ReadAnswerFormat(const Fields& fields);

}  // namespace spillway
