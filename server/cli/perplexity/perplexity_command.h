#pragma once

#include <optional>
#include <string>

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

}  // namespace spillway
