#pragma once

#include "base/thread_pool.h"
#include "engine/models/checkpoint_source.h"
#include "engine/quantize/pipeline/manifest.h"
#include "engine/quantize/pipeline/progress.h"

namespace spillway {

// Checks a reopened result against the manifest: the matrices that were to be packed are, at their
// width and with the very weights that were chosen; the device multiplies by them correctly; and
// all other tensors are as they were meant. A difference is DataLoss.
absl::Status VerifyWritten(const StoredCheckpoint& written, const Manifest& manifest,
                           Device& device, ThreadPool& pool, StageProgress& progress);

}  // namespace spillway
