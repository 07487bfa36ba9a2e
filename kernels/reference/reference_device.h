#pragma once

#include <memory>

#include "kernels/api/device.h"

namespace spillway {

// The oracle that real back ends are tested against: one thread, plain loops, sums in double
// precision, and every matrix held as float32. Rows of any type are accepted everywhere.
std::unique_ptr<Device> OpenReferenceDevice();

}  // namespace spillway
