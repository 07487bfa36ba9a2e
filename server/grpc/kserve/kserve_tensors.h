#pragma once

#include <array>
#include <string_view>

// The inputs and outputs of Triton's vLLM backend, which its clients know by name.

namespace spillway {

inline constexpr const char* kKserveModelVersion = "1";

struct KserveTensor {
  std::string_view name;
  std::string_view datatype;
};

// Each has one element, and only the first is needed.
inline constexpr auto kKserveInputs = std::to_array<KserveTensor>({
    {"text_input", "BYTES"},
    {"stream", "BOOL"},
    {"sampling_parameters", "BYTES"},
    {"exclude_input_in_output", "BOOL"},
    {"return_finish_reason", "BOOL"},
    {"return_cumulative_logprob", "BOOL"},
    {"return_logprobs", "BOOL"},
    {"return_num_input_tokens", "BOOL"},
    {"return_num_output_tokens", "BOOL"},
});

// All but the first come only if the input of the same name after "return_" is true. Each has an
// element for each choice, except num_input_tokens.
inline constexpr auto kKserveOutputs = std::to_array<KserveTensor>({
    {"text_output", "BYTES"},
    {"finish_reason", "BYTES"},
    {"cumulative_logprob", "FP32"},
    {"logprobs", "BYTES"},
    {"num_input_tokens", "UINT32"},
    {"num_output_tokens", "UINT32"},
});

}  // namespace spillway
