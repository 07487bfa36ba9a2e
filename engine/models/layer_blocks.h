#pragma once

// The two halves of a layer, as calibration sees them.

#include <vector>

#include "engine/models/stored_model.h"

namespace spillway {

// A norm, the matrices that read it, and the one whose output is added to the residual. It points
// into a layer.
struct StoredBlock {
  StoredNorm* norm = nullptr;
  std::vector<StoredLinear*> readers;
  // Those of the readers whose errors pass through a softmax or a recurrence.
  std::vector<StoredLinear*> scorers;
  StoredLinear* writer = nullptr;

  // If one is set, input c of the writer is proportional to its output feeder_outputs[c].
  StoredLinear* feeder = nullptr;  // one of the readers
  StoredNorm* feeding_norm = nullptr;
  std::vector<int> feeder_outputs;
};

StoredBlock MixerOf(StoredLayer& layer, const ModelSpec& spec);
// For a layer that has `up` and `down`.
StoredBlock FeedForwardOf(StoredLayer& layer, const ModelSpec& spec);

// Copies of the layer with one block alone.
StoredLayer WithMixerOnly(const StoredLayer& layer);
StoredLayer WithFeedForwardOnly(const StoredLayer& layer);

}  // namespace spillway
