#pragma once

// Translates a GGUF file into the checkpoint that it was converted from, so that no family or layer
// knows of GGUF. Keys become a config.json, and tensors get their earlier names, shapes and order.

#include "base/status.h"
#include "engine/checkpoint/gguf/gguf_checkpoint.h"
#include "engine/weights/architecture.h"

namespace spillway {

struct GgufModel {
  Architecture architecture;
  bool pairs_rotated_channels = false;  // the converter put each rotated pair of rows side by side
  int draft_layers = 0;                 // blocks after the model's own, which are skipped
};

// Reads the keys, and the shapes of a few tensors. Refuses any key that it cannot account for.
absl::StatusOr<GgufModel> TranslateGgufKeys(const GgufCheckpoint& checkpoint);

// Checks every tensor against the architecture, and returns them as its family names them. Adds to
// the architecture what only the tensors show. Reads only small vectors, and only if they are
// there.
absl::StatusOr<TensorMap> TranslateGgufTensors(const GgufCheckpoint& checkpoint, GgufModel& model);

}  // namespace spillway
