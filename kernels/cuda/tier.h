#pragma once

#include <cstdint>
#include <string_view>

#include "base/status.h"
#include "kernels/cuda/card.h"
#include "kernels/cuda/launch_context.h"

namespace spillway::cuda {

// A tier is the set of kernels for one generation of cards. It keeps to the limits of its own
// cards, also when it is forced on a larger one.
struct Tier {
  std::string_view name;
  int min_capability = 0;  // 80 for 8.0
  int shared_bytes_limit = 0;
  Cores cores = Cores::kPortable;
  bool overlap_launches = false;
};

absl::StatusOr<Tier> ChooseTier(std::string_view wanted, const Card& card);

LaunchContext ContextFor(const Card& card, const Tier& tier, cudaStream_t stream,
                         uint32_t* counters);

}  // namespace spillway::cuda
