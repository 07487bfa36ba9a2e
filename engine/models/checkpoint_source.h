#pragma once

#include <memory>

#include "engine/models/model_source.h"
#include "engine/models/stored_model.h"

namespace spillway {

// Reads the pieces of a whole StoredModel on demand.
std::unique_ptr<ModelSource> MakeCheckpointSource(ModelSpec spec, StoredModel stored,
                                                  std::string fingerprint);

}  // namespace spillway
