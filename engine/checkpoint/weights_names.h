#pragma once

// What a file's name says about the weights in it, in a folder or in a hub's listing.

#include <algorithm>
#include <array>
#include <string_view>

namespace spillway {

inline constexpr std::string_view kShardIndexSuffix = ".index.json";

// A model that is being written has its config.json in this folder until it has been verified, so
// that no program can load what a killed process left.
inline constexpr std::string_view kUnverifiedFolder = ".unverified";

// A PEFT adapter is this file and its weights.
inline constexpr const char* kAdapterConfigName = "adapter_config.json";
inline constexpr std::string_view kAdapterWeightsStart = "adapter_model";
inline constexpr std::string_view kHowToMergeAdapter =
    "merge it into its model with PEFT's merge_and_unload(), and save that in a new folder";

// In order of preference.
inline constexpr std::array<std::string_view, 4> kContainerSuffixes = {".safetensors", ".bin",
                                                                       ".pt", ".pth"};

// Returns the suffix of a weights file, or of the files that an index lists. Empty for any other
// name.
inline std::string_view ContainerSuffixOf(std::string_view name) {
  if (name.ends_with(kShardIndexSuffix)) name.remove_suffix(kShardIndexSuffix.size());
  for (const std::string_view suffix : kContainerSuffixes) {
    if (name.ends_with(suffix)) return suffix;
  }
  return {};
}

// Trainers, adapters and other runtimes keep their files in the same containers.
inline bool NamesModelWeights(std::string_view name) {
  constexpr std::array kOthers = {".",         "adapter_",     "optimizer", "training_args",
                                  "scheduler", "rng_state",    "scaler",    "random_states",
                                  "trainer_",  "zero_pp_rank", "tokenizer", "openvino_",
                                  "ggml"};
  return !ContainerSuffixOf(name).empty() &&
         std::ranges::none_of(kOthers, [&](const char* start) { return name.starts_with(start); });
}

}  // namespace spillway
