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

// When one sequence may draw, given its constraint. Without a constraint, always.
//
// A draw is usually queued before its mask exists, in the hope that the mask comes while the layers
// run. After a hope that failed, a few draws wait for their masks, so a slow constraint wastes few
// rows. A recurrent state could not run the token again, so with one every draw waits.
class Guidance {
 public:
  // Draws up to `min_tokens` wait too: the ban on stop tokens, once lifted, cannot be put back.
  Guidance(std::shared_ptr<TokenConstraint> constraint, int min_tokens, bool always_waits)
      : constraint_(std::move(constraint)),
        last_waiting_draw_(always_waits ? std::numeric_limits<int>::max() : min_tokens) {}
  Guidance(const Guidance&) = delete;
  Guidance& operator=(const Guidance&) = delete;
  ~Guidance() { Close(); }

  // Masks count from when they are noticed, so that one turn sees one state.
  void NoticeMasks() {
    if (constraint_) masks_noticed_ = constraint_->masks_given();
  }
  [[nodiscard]] bool MayDraw(int output_index) const {
    return !constraint_ || output_index < masks_noticed_ || output_index > last_waiting_draw_;
  }
  void MarkLate(int output_index) {
    last_waiting_draw_ = std::max(last_waiting_draw_, output_index + kWaitingDraws - 1);
  }

  // `mask` is that of the sequence's slot, or empty when it gives the slot up.
  void UseMask(std::span<uint32_t> mask) {
    if (!constraint_) return;
    mask_ = mask.data();
    constraint_->WriteTo(mask);
  }
  void Describe(int output_index, SampleRow& row) const {
    row.mask = mask_;
    row.mask_stamp = output_index + 1;
  }

  void AcceptToken(int32_t token, BatchClock::time_point now) {
    if (!constraint_) return;
    if (++tokens_told_ > last_unawaited_token_) told_at_ = now;
    constraint_->AcceptToken(token);
  }
  // Whether a step would wait for the mask that follows the next token.
  [[nodiscard]] bool worth_awaiting() const {
    return constraint_ && tokens_told_ >= last_unawaited_token_;
  }
  // How much longer the next step should wait for the mask that is owed. Without that, a sequence
  // whose draws wait would miss every other step. A constraint that let a step wait in vain is not
  // waited for again soon.
  BatchClock::duration Patience(BatchClock::time_point now, BatchClock::duration most) {
    if (!told_at_ || masks_noticed_ > tokens_told_) return {};
    if (now < *told_at_ + most) return *told_at_ + most - now;
    told_at_.reset();
    last_unawaited_token_ = tokens_told_ + kUnawaitedMasks;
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
  int masks_noticed_ = 0;
  int last_waiting_draw_;
  int tokens_told_ = 0;
  int last_unawaited_token_ = 0;
  std::optional<BatchClock::time_point> told_at_;
};

}  // namespace spillway
