#include "server/batcher/token_guide.h"

#include <algorithm>
#include <utility>

#include "kernels/api/status.h"

namespace spillway {

void TokenGuide::Allow(std::span<const uint32_t> mask) {
  const std::scoped_lock lock(mutex_);
  mask_.assign(mask.begin(), mask.end());
  ++masks_given_;
  WriteLocked();
  if (wake_) wake_();
}

void TokenGuide::WakeOnMask(std::function<void()> wake) {
  const std::scoped_lock lock(mutex_);
  wake_ = std::move(wake);
}

void TokenGuide::WriteTo(std::span<uint32_t> target) {
  const std::scoped_lock lock(mutex_);
  target_ = target;
  WriteLocked();
}

void TokenGuide::Close() {
  WriteTo({});
  WakeOnMask(nullptr);
  on_token_ = nullptr;
}

void TokenGuide::WriteLocked() {
  if (target_.empty()) return;
  const std::span<uint32_t> words = target_.subspan(1);
  if (mask_.empty()) {
    std::ranges::fill(words, ~0U);
  } else {
    SPILLWAY_CHECK(mask_.size() >= words.size());
    std::copy_n(mask_.begin(), words.size(), words.begin());
  }
  std::atomic_ref(target_.front()).store(masks_given_, std::memory_order_release);
}

}  // namespace spillway
