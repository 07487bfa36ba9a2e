#include "engine/experts/cache/choices_fence.h"

#include <algorithm>
#include <atomic>
#include <chrono>

namespace spillway {
namespace {

constexpr Choice kMissing = {-1, -1};
// After this long a real fence takes over, which can also report a device failure.
constexpr auto kMaxPollTime = std::chrono::milliseconds(2);

// The two fields may become visible at different times.
bool HasArrived(Choice& choice) {
  return std::atomic_ref(choice.expert).load(std::memory_order_acquire) != kMissing.expert &&
         std::atomic_ref(choice.weight).load(std::memory_order_acquire) != kMissing.weight;
}

}  // namespace

ChoicesFence::ChoicesFence(Device& device, const RouteOp& route)
    : device_(device), missing_(route.host_choices, static_cast<size_t>(route.rows) * route.top_k) {
  std::ranges::fill(missing_, kMissing);
}

absl::Status ChoicesFence::Wait() {
  const auto deadline = std::chrono::steady_clock::now() + kMaxPollTime;
  do {
    missing_ = {std::ranges::find_if_not(missing_, HasArrived), missing_.end()};
    if (missing_.empty()) return absl::OkStatus();
  } while (std::chrono::steady_clock::now() < deadline);
  return device_.InsertFence()->Wait();
}

}  // namespace spillway
