#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "kserve/v2/inference.pb.h"
#include "server/service/request.h"

namespace spillway {

inline constexpr const char* kKserveModelVersion = "1";

struct KserveTensor {
  std::string_view name;
  std::string_view datatype;
};

// The inputs and outputs are those of Triton's vLLM backend, which its clients know by name. Each
// input has one element, and only text_input is required.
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

// An output other than text_output is sent only if the input return_NAME is true. Each has an
// element for each choice, except num_input_tokens.
inline constexpr auto kKserveOutputs = std::to_array<KserveTensor>({
    {"text_output", "BYTES"},
    {"finish_reason", "BYTES"},
    {"cumulative_logprob", "FP32"},
    {"logprobs", "BYTES"},
    {"num_input_tokens", "UINT32"},
    {"num_output_tokens", "UINT32"},
});

// What a request's responses hold.
struct KserveStyle {
  std::vector<KserveTensor> outputs;
  std::string prefix;          // of each choice's text: the prompt, unless it is excluded
  bool with_logprobs = false;  // whether the settings ask for them; otherwise they read "null"
};

struct KserveRequest {
  GenerationRequest generation;
  KserveStyle style;
};

absl::StatusOr<KserveRequest> ReadKserveRequest(const inference::ModelInferRequest& proto);

using KserveParameters = google::protobuf::Map<std::string, inference::InferParameter>;

// Reads vLLM's sampling parameters, from a JSON object or from a request's own parameters, into a
// request that has no prompt yet. Any value may come as a string that holds its JSON: Triton's
// clients write numbers that way, and request parameters have no lists or objects.
absl::StatusOr<GenerationRequest> ReadKserveSettings(std::string_view json);
absl::StatusOr<GenerationRequest> ReadKserveSettings(const KserveParameters& parameters);

}  // namespace spillway
