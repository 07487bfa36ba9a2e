#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/quantize/perplexity/score_windows.h"
#include "server/cli/loading/model_flags.h"

namespace spillway {

struct PerplexityFlags {
  ModelFlags model;
  std::string text;
  std::string reference;
  std::optional<int> window_tokens;
  std::optional<int> windows;
  bool json = false;
};

// Scores a text with the serving engine, and prints the results.
absl::Status RunPerplexity(const PerplexityFlags& flags);

struct PerplexityRun {
  struct Model {
    std::string name;
    std::string description;
  };

  std::vector<Model> models;  // the model, then any reference
  size_t windows = 0;
  int window_tokens = 0;
};

std::string ScoresAsText(const PerplexityRun& run, const TokenScores& scores);
std::string ScoresAsJson(const PerplexityRun& run, const TokenScores& scores);

}  // namespace spillway
