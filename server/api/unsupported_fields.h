#pragma once

#include <array>
#include <limits>
#include <string_view>

#include "server/api/fields.h"

// Fields of OpenAI's and of other servers whose effect this server cannot give. They are refused by
// name, because ignoring one would return an answer that only looks right. Values that ask for
// nothing pass. docs/api.md lists them.

namespace spillway {

// For every HTTP route that takes a prompt. `own_field` is one that this route's API defines.
void RefuseUnsupportedFields(const Fields& fields, std::string_view own_field = {});
// For a prompt that is not a conversation.
void RefuseChatFields(const Fields& fields);

// Other servers' settings. KServe refuses these and kForeignNumbers too.
inline constexpr auto kForeignSettings = std::to_array<const char*>({
    // llama.cpp
    "grammar",
    "samplers",
    "lora",
    "input_prefix",
    "input_suffix",
    "input_extra",
    "image_data",
    "system_prompt",
    "return_tokens",
    "post_sampling_probs",
    "response_fields",
    // Ollama
    "system",
    "template",
    "raw",
    "images",
    "context",
    // vLLM
    "logits_processors",
    "vllm_xargs",
    "repetition_detection",
    "return_token_ids",
    "lora_name",
    // SGLang
    "ebnf",
    "stop_regex",
    "custom_logit_processor",
    "lora_path",
    "input_ids",
    "audio_data",
    "video_data",
    "session_params",
    "return_hidden_states",
    // TGI
    "adapter_id",
    "truncate",
    "watermark",
    "return_full_text",
    "tool_prompt",
    "guideline",
});

// A number that passes while it lies in the range that switches its feature off.
struct ForeignNumber {
  const char* name;
  double lowest_off;
  double highest_off;

  [[nodiscard]] constexpr bool IsOff(double value) const {
    return value >= lowest_off && value <= highest_off;
  }
};

inline constexpr double kAnyBelow = std::numeric_limits<double>::lowest();
inline constexpr auto kForeignNumbers = std::to_array<ForeignNumber>({
    {"mirostat", 0, 0},
    {"mirostat_mode", 0, 0},
    {"typical_p", 1, 1},
    {"tfs_z", 1, 1},
    {"top_a", 0, 0},
    {"top_n_sigma", kAnyBelow, 0},
    {"dynatemp_range", kAnyBelow, 0},
    {"xtc_probability", 0, 0},
    {"dry_multiplier", 0, 0},
    {"adaptive_target", kAnyBelow, -1},
    {"min_keep", 0, 1},
    {"n_indent", 0, 0},
    {"n_probs", 0, 0},
    {"t_max_predict_ms", kAnyBelow, 0},
    {"top_n_tokens", 0, 0},
    {"no_repeat_ngram_size", 0, 0},
    {"num_beams", 0, 1},
});

}  // namespace spillway
