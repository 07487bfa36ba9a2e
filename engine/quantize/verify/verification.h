#pragma once

#include "base/thread_pool.h"
#include "engine/models/checkpoint_source.h"
#include "engine/quantize/output/output_format.h"
#include "engine/quantize/pipeline/stage_progress.h"
#include "engine/quantize/verify/manifest.h"
#include "kernels/api/device.h"

namespace spillway {

// Checks a reopened result against the manifest. Packed matrices must have the right bits and
// exactly the weights that were chosen, the device must multiply by them correctly, and all other
// tensors must be unchanged. Any difference is DataLoss.
absl::Status VerifyWritten(const StoredCheckpoint& written, const Manifest& manifest,
                           Device& device, ThreadPool& pool, StageProgress& progress);

// Quantizes a small fixed matrix by the format's method, and fails if the device does much worse
// than the reference device. Verification cannot see such a fault, since it compares the files with
// the device's own result.
absl::Status CheckDeviceQuantizes(Device& device, const OutputFormat& format);

}  // namespace spillway
