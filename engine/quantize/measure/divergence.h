#pragma once

#include <span>

namespace spillway {

struct Divergence {
  double nats = 0;        // KL(reference || model), over the whole vocabulary
  bool same_top = false;  // of equal logits, the lowest id counts
};

// Takes two rows of finite logits.
Divergence DivergenceBetween(std::span<const float> reference, std::span<const float> model);

}  // namespace spillway
