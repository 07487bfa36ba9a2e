#pragma once

#include <memory>

#include "engine/weights/architecture.h"
#include "engine/weights/model_source.h"
#include "engine/weights/stored_model.h"

namespace spillway {

// All that was found in a model's files.
struct StoredCheckpoint {
  Architecture architecture;
  StoredModel model;
  TensorMap tensors;                 // without ignorable ones
  std::vector<std::string> foreign;  // those of them that are no part of the model
  WatchedFiles files;
};

// Reads the pieces of a whole model on demand.
std::unique_ptr<ModelSource> MakeCheckpointSource(
    std::shared_ptr<const StoredCheckpoint> checkpoint, std::string fingerprint);

}  // namespace spillway
