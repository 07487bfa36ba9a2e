#pragma once

#include <string>
#include <vector>

#include "engine/quantize/perplexity/score_windows.h"

namespace spillway {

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
