#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace spillway {

// What the checkpoint suggests for the fields that a request leaves out. Each value comes from
// generation_config.json, else from config.json, and is in its valid range.
struct GenerationDefaults {
  std::vector<int32_t> eos_token_ids;  // distinct, and inside the vocabulary
  std::optional<bool> do_sample;
  std::optional<float> temperature;
  std::optional<float> top_p;
  std::optional<int> top_k;  // 0 is unlimited
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
};

}  // namespace spillway
