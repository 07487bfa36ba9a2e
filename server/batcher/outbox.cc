#include "server/batcher/outbox.h"

#include <iterator>
#include <utility>

namespace spillway {

Outbox::Outbox(std::function<void()> wake, int capacity)
    : wake_(std::move(wake)), capacity_(capacity) {
  SPILLWAY_CHECK(capacity > 0);
}

Delivery Outbox::Take() {
  const std::lock_guard lock(mutex_);
  // The tokens' buffer stays behind, so that the engine thread need not allocate another.
  Delivery delivery{.started = std::exchange(pending_.started, std::nullopt),
                    .cached_tokens = std::exchange(pending_.cached_tokens, 0),
                    .prompt_scores = std::exchange(pending_.prompt_scores, {}),
                    .tokens = {std::make_move_iterator(pending_.tokens.begin()),
                               std::make_move_iterator(pending_.tokens.end())},
                    .ending = std::exchange(pending_.ending, std::nullopt)};
  pending_.tokens.clear();
  unread_.store(0, std::memory_order_relaxed);
  woken_ = false;
  return delivery;
}

void Outbox::PostStart(BatchClock::time_point time, int cached_tokens) {
  const std::lock_guard lock(mutex_);
  pending_.started = time;
  pending_.cached_tokens = cached_tokens;
}

void Outbox::PostPromptScores(std::vector<OutputToken> scores) {
  const std::lock_guard lock(mutex_);
  pending_.prompt_scores = std::move(scores);
}

void Outbox::Post(std::optional<OutputToken> token, std::optional<Ending> ending) {
  const bool last = ending.has_value();
  bool was_woken = false;
  {
    const std::lock_guard lock(mutex_);
    if (token) pending_.tokens.push_back(*std::move(token));
    pending_.ending = std::move(ending);
    unread_.store(static_cast<int>(pending_.tokens.size()), std::memory_order_relaxed);
    was_woken = std::exchange(woken_, true);
  }
  if (!was_woken && wake_) wake_();
  if (last) wake_ = nullptr;
}

}  // namespace spillway
