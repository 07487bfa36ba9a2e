#pragma once

namespace spillway::cuda {

// Whether the machine has an NVIDIA GPU, with or without a working driver. Needs no CUDA.
bool HasNvidiaGpu();

}  // namespace spillway::cuda
