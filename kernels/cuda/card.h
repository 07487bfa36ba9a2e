#pragma once

#include <string>

#include "base/status.h"

namespace spillway::cuda {

struct Card {
  int index = 0;
  std::string name;
  int capability = 0;  // the lower of the card's and its kernels'; 80 for 8.0
  int multiprocessors = 0;
  int multiprocessor_shared_bytes = 0;
  bool hopper = false;
  bool integrated = false;  // its memory is the host's
};

// Makes the card current, or says why it cannot be used. NotFound if there is no NVIDIA GPU.
absl::StatusOr<Card> OpenCard(int index);

// Whether the machine has an NVIDIA GPU, with or without a working driver. Needs no CUDA.
bool HasNvidiaGpu();

}  // namespace spillway::cuda
