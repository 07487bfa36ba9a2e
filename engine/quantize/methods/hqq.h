#pragma once

#include "base/status.h"
#include "kernels/api/matrix.h"

namespace spillway {

// Half-quadratic quantization (Badri and Shaji, 2023) with groups along the inputs. It needs no
// calibration data: each group's scale spans its range, and its real-valued zero is tuned against
// an error measure that tolerates outliers. Fails only for weights that are not finite.
absl::StatusOr<QuantizedMatrix> QuantizeHqq(const Matrix& matrix, int bits, int group_size);

}  // namespace spillway
