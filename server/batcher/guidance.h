#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "kernels/api/sample_op.h"
#include "server/batcher/token_guide.h"

namespace spillway {

// When one sequence may draw, given its guide. Without a guide, always.
//
// A draw is usually queued before its mask exists, in the hope that the mask comes while the layers
// run. After a hope that failed, a few draws wait for their masks, so a slow guide wastes few rows.
class Guidance {
 public:
  // Draws up to `min_tokens` wait too: the ban on stop tokens, once lifted, cannot be put back.
  Guidance(std::shared_ptr<TokenGuide> guide, int min_tokens)
      : guide_(std::move(guide)), last_waiting_draw_(min_tokens) {}
  Guidance(const Guidance&) = delete;
  Guidance& operator=(const Guidance&) = delete;
  ~Guidance() { Close(); }

  // Masks count from when they are noticed, so that one turn sees one state.
  void NoticeMasks() {
    if (guide_) masks_noticed_ = guide_->masks_given();
  }
  [[nodiscard]] bool MayDraw(int output_index) const {
    return !guide_ || output_index < masks_noticed_ || output_index > last_waiting_draw_;
  }
  void MarkLate(int output_index) {
    last_waiting_draw_ = std::max(last_waiting_draw_, output_index + kWaitingDraws - 1);
  }

  // `mask` is that of the sequence's slot, or empty when it gives the slot up.
  void UseMask(std::span<uint32_t> mask) {
    if (!guide_) return;
    mask_ = mask.data();
    guide_->WriteTo(mask);
  }
  void Describe(int output_index, SampleRow& row) const {
    row.mask = mask_;
    row.mask_stamp = output_index + 1;
  }

  void Tell(int32_t token) const {
    if (guide_) guide_->Tell(token);
  }
  void Close() {
    if (guide_) std::exchange(guide_, nullptr)->Close();
  }

 private:
  static constexpr int kWaitingDraws = 4;

  std::shared_ptr<TokenGuide> guide_;
  const uint32_t* mask_ = nullptr;
  int masks_noticed_ = 0;
  int last_waiting_draw_;
};

}  // namespace spillway
