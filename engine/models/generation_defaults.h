#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/checkpoint/config_file.h"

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
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<int> min_new_tokens;
  std::optional<int> max_new_tokens;
  std::vector<std::string> stop_strings;  // none is empty
  std::vector<int32_t> suppress_tokens;   // inside the vocabulary

  bool operator==(const GenerationDefaults&) const = default;
};

// A value out of range is left out, with an entry in `warnings`. `own` is generation_config.json.
absl::StatusOr<GenerationDefaults> ReadGenerationDefaults(const ConfigFile& own,
                                                          const ConfigFile& model_config,
                                                          int vocab_size,
                                                          std::vector<std::string>& warnings);

}  // namespace spillway
