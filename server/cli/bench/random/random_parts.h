#pragma once

// The parts of a random model's folder.

#include <cstdint>
#include <string>
#include <vector>

#include "server/cli/bench/random/random_modules.h"

namespace spillway {

// The text of config.json.
std::string RandomModelConfig(const RandomShape& shape, const RandomFormat& format, int end_token);
// The text of hf_quant_config.json, which NVFP4 models have too.
std::string ModelOptConfig(const RandomShape& shape, const RandomFormat& format);

// The model's tensors, in shards that can be written side by side, the tables first. Weights have
// a mean of zero, and are scaled so that activations stay near 1 and logits near flat.
std::vector<Shard> PlanRandomWeights(const RandomShape& shape, const RandomFormat& format,
                                     uint64_t seed, float skew);

// Adds all of a linear_attention layer's mixer but its output matrix. It returns that matrix,
// scaled to `output_deviation`.
RandomLinear AddLinearAttention(const RandomShape& shape, const RandomModules& modules,
                                const std::string& layer, float output_deviation, Shard& shard);

struct ExpertLayerRequest {
  const RandomShape& shape;
  const RandomModules& modules;
  int index = 0;
  uint64_t seed = 0;
  float skew = 0;
};

Shard PlanExpertLayer(const ExpertLayerRequest& request);

// A byte-level BPE tokenizer for a model with random weights: the 256 bytes, then words of a space
// and lower-case letters, then ChatML's two markers. Text made of those words tokenizes back to the
// same ids, so a benchmark can count tokens from either side.
struct SyntheticVocabulary {
  std::vector<std::string> tokens;
  std::vector<std::string> merges;
  int first_marker = 0;
  int end_token = 0;
  std::string chat_template;
};

// The same as transformers' files.
struct SyntheticTokenizer {
  std::string tokenizer_json;
  std::string config_json;  // tokenizer_config.json, with a chat template
  int end_token = 0;
};

// `vocab_size` is at least 258.
SyntheticVocabulary MakeSyntheticVocabulary(int vocab_size);
SyntheticTokenizer MakeSyntheticTokenizer(int vocab_size);

}  // namespace spillway
