#include "server/batcher/token_constraint.h"

#include <algorithm>
#include <utility>

#include "base/status.h"

namespace spillway {

void TokenConstraint::SetMask(std::span<const uint32_t> mask) {
  const std::scoped_lock lock(mutex_);
  mask_.assign(mask.begin(), mask.end());
  // The count comes last, since the batcher takes it to mean that the mask is in place.
  WriteLocked(masks_given_ + 1);
  ++masks_given_;
  if (wake_) wake_();
}

void TokenConstraint::WakeOnMask(std::function<void()> wake) {
  const std::scoped_lock lock(mutex_);
  wake_ = std::move(wake);
}

void TokenConstraint::WriteTo(std::span<uint32_t> target) {
  const std::scoped_lock lock(mutex_);
  target_ = target;
  WriteLocked(masks_given_);
}

void TokenConstraint::Close() {
  WriteTo({});
  WakeOnMask(nullptr);
  on_token_ = nullptr;
}

void TokenConstraint::WriteLocked(int stamp) {
  if (target_.empty()) return;
  const std::span<uint32_t> words = target_.subspan(1);
  if (mask_.empty()) {
    std::ranges::fill(words, ~0U);
  } else {
    SPILLWAY_CHECK(mask_.size() >= words.size());
    std::copy_n(mask_.begin(), words.size(), words.begin());
  }
  std::atomic_ref(target_.front()).store(stamp, std::memory_order_release);
}

}  // namespace spillway
