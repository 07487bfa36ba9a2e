#pragma once

#include <optional>
#include <string>

#include "server/cli/loading/load_model.h"

namespace spillway {

struct ChatFlags {
  ModelFlags model;
  std::string system;
  std::optional<double> temperature;
  std::optional<int> max_tokens;
};

// Answers each line of stdin on stdout, until the input ends.
absl::Status RunChat(const ChatFlags& flags);

}  // namespace spillway
