#pragma once

#include "engine/checkpoint/gguf/gguf_checkpoint.h"
#include "engine/hub/hub.h"
#include "server/cli/loading/model_flags.h"

namespace spillway {

// Works out how large a file of the same model as `sample` may be. Without flags for memory, it
// counts a fixed share of what is installed, so that the answer does not depend on what else runs.
absl::StatusOr<GgufRoom> MeasureGgufRoom(const GgufCheckpoint& sample, const ModelFlags& flags);

}  // namespace spillway
