#pragma once

#include <functional>
#include <vector>

#include "engine/quantize/quantize_options.h"
#include "engine/runtime/engine.h"
#include "kernels/api/device.h"

namespace spillway {

// An entry for each token but a window's first, in nats.
struct TokenScores {
  std::vector<float> losses;
  // With a reference only.
  std::vector<float> reference_losses;
  std::vector<float> divergences;
  size_t same_top_tokens = 0;
};

// Idle engines with one vocabulary and room for any window, and the device that they run on.
struct Scorers {
  Engine& model;
  Engine* reference;  // may be null
  Device& device;
  int threads;
};

// Every window needs two tokens or more. `advance` is given the share that is done and the index of
// the current window. If it returns false, the result is Cancelled.
absl::StatusOr<TokenScores> ScoreWindows(const Scorers& scorers, const TokenWindows& windows,
                                         const std::function<bool(double, size_t)>& advance);

}  // namespace spillway
