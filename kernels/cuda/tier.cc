#include "kernels/cuda/tier.h"

#include <array>
#include <regex>

namespace spillway::cuda {
namespace {

// Best first.
constexpr std::array<Tier, 4> kTiers = {{
    {"sm90", 90, 99 * 1024, Cores::kSm80, true},
    {"sm80", 80, 99 * 1024, Cores::kSm80, false},
    {"sm75", 75, 64 * 1024, Cores::kSm75, false},
    {"portable", 0, 48 * 1024, Cores::kPortable, false},
}};

// Turing's two small chips have no tensor cores. They run the same instructions on their float16
// units, far more slowly, and CUDA has no attribute that tells them from the others.
bool LacksTensorCores(const Card& card) {
  return card.capability == 75 &&
         std::regex_search(card.name, std::regex(R"(GTX|MX\d|\bT\d{3}|CMP 30HX)"));
}

}  // namespace

absl::StatusOr<Tier> ChooseTier(std::string_view wanted, const Card& card) {
  const int capability = card.capability;
  if (wanted == "auto" && LacksTensorCores(card)) return kTiers.back();
  for (const Tier& tier : kTiers) {
    const bool runs = capability >= tier.min_capability;
    if (runs && (wanted == "auto" || wanted == tier.name)) return tier;
    if (wanted == tier.name) {
      return absl::FailedPreconditionError(fmt::format(
          "the {} tier needs compute capability {}.{}, but this GPU and build offer {}.{}; use "
          "--kernel-tier auto",
          wanted, tier.min_capability / 10, tier.min_capability % 10, capability / 10,
          capability % 10));
    }
  }
  return InvalidArgument("there is no kernel tier '{}'; use auto, sm90, sm80, sm75 or portable",
                         wanted);
}

LaunchContext ContextFor(const Card& card, const Tier& tier, cudaStream_t stream,
                         uint32_t* counters) {
  return {.stream = stream,
          .multiprocessors = card.multiprocessors,
          .shared_bytes_limit = tier.shared_bytes_limit,
          .multiprocessor_shared_bytes = card.multiprocessor_shared_bytes,
          .cores = tier.cores,
          .overlap_launches = tier.overlap_launches,
          .hopper = card.hopper && tier.min_capability >= 90,
          .counters = counters};
}

}  // namespace spillway::cuda
