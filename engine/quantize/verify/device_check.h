#pragma once

#include "engine/quantize/output/output_format.h"
#include "kernels/api/device.h"

namespace spillway {

// Quantizes a small fixed matrix by the format's method, and fails if the device does much worse
// than the reference device. Verification cannot see such a fault, since it compares the files with
// the device's own result.
absl::Status CheckDeviceQuantizes(Device& device, const OutputFormat& format);

}  // namespace spillway
