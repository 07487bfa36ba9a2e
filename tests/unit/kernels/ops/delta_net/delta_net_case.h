#pragma once

#include <vector>

#include "tests/unit/support/device_harness.h"

namespace spillway {

struct DeltaCase {
  DeltaShape shape;
  std::vector<std::vector<int>> steps;  // the rows of each sequence, which may be 0
  float max_decay_rate = 0.5F;
  Activation activation = Activation::kSilu;
  bool scatter_output = false;
  OutputRowsLayout output;
  // The first step is recorded, and launched again for the others, which must have its sizes.
  bool replays = false;
  int broken_sequence = -1;  // all its inputs are NaN
  // Before the steps, each state served a sequence of this many tokens, which were all NaN.
  int earlier_tokens = 0;
};

// The outputs as [sequence][token][values()]. A token's inputs do not depend on the steps. States
// start as NaN, in no order, between other layers' bytes, which must stay as they are.
std::vector<std::vector<float>> RunDeltaCase(Device& device, const DeltaCase& test);

}  // namespace spillway
