#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "kernels/api/sample_op.h"
#include "server/batcher/outbox.h"
#include "server/batcher/token_constraint.h"

namespace spillway {

// Decides when one sequence may draw, given its constraint's masks. Without one, it always may.
//
// A draw is usually queued before its mask exists, since the mask tends to come while the layers
// run. After a late mask, a few draws wait for theirs, so a slow constraint wastes few rows. A
// recurrent state could not run the token again, so with one every draw waits.
class MaskTracker {
 public:
  // Draws up to `min_tokens` wait too: the ban on stop tokens, once lifted, cannot be put back.
  MaskTracker(std::shared_ptr<TokenConstraint> constraint, int min_tokens, bool always_waits)
      : constraint_(std::move(constraint)),
        last_waiting_draw_(always_waits ? std::numeric_limits<int>::max() : min_tokens) {}
  MaskTracker(const MaskTracker&) = delete;
  MaskTracker& operator=(const MaskTracker&) = delete;
  ~MaskTracker() { Close(); }

  // Masks count only once they are polled, so that they do not change during a scheduler's turn.
  void Poll() {
    if (!constraint_) return;
    masks_seen_ = constraint_->masks_given();
    free_draws_ = constraint_->free_draws();
  }
  [[nodiscard]] bool MayDraw(int output_index) const {
    return !constraint_ || output_index < std::max(masks_seen_, free_draws_) ||
           output_index > last_waiting_draw_;
  }
  void MarkLate(int output_index) {
    last_waiting_draw_ = std::max(last_waiting_draw_, output_index + kWaitingDraws - 1);
  }

  // `mask` is that of the sequence's slot, or empty when it loses the slot.
  void SetBuffer(std::span<uint32_t> mask) {
    if (!constraint_) return;
    mask_ = mask.data();
    constraint_->WriteTo(mask);
  }
  void FillRow(int output_index, SampleRow& row) const {
    if (output_index < free_draws_) return;
    row.mask = mask_;
    row.mask_stamp = output_index + 1;
  }

  void AcceptToken(int32_t token, BatchClock::time_point now) {
    if (!constraint_) return;
    if (++tokens_accepted_ > last_unawaited_token_) accepted_at_ = now;
    constraint_->AcceptToken(token);
  }
  // Whether a step would wait for the mask that follows the next token.
  [[nodiscard]] bool step_would_wait() const {
    return constraint_ && tokens_accepted_ >= last_unawaited_token_ &&
           tokens_accepted_ + 1 >= free_draws_;
  }
  // Returns how much longer the next step should wait for the pending mask. Without that wait, a
  // sequence whose draws need their masks first would miss every other step. After a timeout, the
  // next few masks are not waited for.
  BatchClock::duration TimeToWait(BatchClock::time_point now, BatchClock::duration timeout) {
    if (!accepted_at_ || std::max(masks_seen_, free_draws_) > tokens_accepted_) return {};
    if (now < *accepted_at_ + timeout) return *accepted_at_ + timeout - now;
    accepted_at_.reset();
    last_unawaited_token_ = tokens_accepted_ + kUnawaitedMasks;
    return {};
  }
  void Close() {
    if (constraint_) std::exchange(constraint_, nullptr)->Close();
  }

 private:
  static constexpr int kWaitingDraws = 4;
  static constexpr int kUnawaitedMasks = 8;

  std::shared_ptr<TokenConstraint> constraint_;
  const uint32_t* mask_ = nullptr;
  int masks_seen_ = 0;
  int free_draws_ = 0;
  int last_waiting_draw_;
  int tokens_accepted_ = 0;
  int last_unawaited_token_ = 0;
  std::optional<BatchClock::time_point> accepted_at_;
};

}  // namespace spillway
