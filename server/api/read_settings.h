#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "server/api/fields.h"
#include "server/service/request.h"

namespace spillway {

// The names under which the clients of vLLM, llama.cpp and Qwen's own API limit reasoning.
inline constexpr auto kReasoningBudgetNames =
    std::to_array<const char*>({"thinking_token_budget", "reasoning_budget_tokens",
                                "thinking_budget_tokens", "reasoning_budget", "thinking_budget"});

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
