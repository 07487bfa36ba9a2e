#include "tests/unit/kernels/ops/sampling/sample_case.h"

#include <limits>

#include "base/sizes.h"
#include "kernels/reference/reference_ops.h"

namespace spillway {

SampleCase::SampleCase(int vocab_size, std::vector<int32_t> slot_tokens)
    : vocab_size_(vocab_size),
      stride_(RoundUp(vocab_size, 4)),
      slot_tokens_(std::move(slot_tokens)) {}

void SampleCase::AddRow(const std::vector<float>& logits, SampleRow settings,
                        const std::vector<TokenAdjustment>& adjustments) {
  logits_.insert(logits_.end(), logits.begin(), logits.end());
  logits_.insert(logits_.end(), stride_ - vocab_size_, std::numeric_limits<float>::quiet_NaN());
  settings.first_adjustment = static_cast<int32_t>(adjustments_.size());
  settings.adjustment_count = static_cast<int32_t>(adjustments.size());
  settings_.push_back(settings);
  adjustments_.insert(adjustments_.end(), adjustments.begin(), adjustments.end());
  masks_.emplace_back();
}

void SampleCase::Mask(const std::vector<int32_t>& allowed, uint32_t stamp) {
  std::vector<uint32_t>& mask = masks_.back();
  mask.assign(MaskWords(vocab_size_), 0);
  mask.front() = stamp;
  for (const int32_t token : allowed) mask[1 + token / 32] |= 1U << token % 32;
}

SampleCase::Outcome SampleCase::Run(Device& device, const std::vector<float>& uniforms,
                                    Launch launch) const {
  Harness harness(device);
  SampleOp op{.rows = static_cast<int>(settings_.size()),
              .vocab_size = vocab_size_,
              .stride = stride_,
              .logits = harness.Put(logits_),
              .adjustments = harness.Put(adjustments_),
              .slot_tokens = harness.Put(slot_tokens_),
              .workspace = static_cast<float*>(harness.Poisoned(logits_.size() * sizeof(float)))};
  std::vector<SampleRow> rows = settings_;
  for (size_t row = 0; row < rows.size(); ++row) {
    if (!masks_[row].empty()) rows[row].mask = harness.Staged(masks_[row]);
  }
  std::vector<SampleRow> all_settings;
  for (const float uniform : uniforms) {
    for (const SampleRow& row : rows) all_settings.emplace_back(row).uniform = uniform;
  }
  const SampleRow* settings = harness.Put(all_settings);
  auto* results =
      static_cast<SampleResult*>(harness.Poisoned(all_settings.size() * sizeof(SampleResult)));
  harness.Queue(launch, [&] {
    for (size_t first = 0; first < all_settings.size(); first += settings_.size()) {
      op.settings = settings + first;
      op.results = results + first;
      device.Run(op);
    }
  });
  Outcome outcome{harness.Get(results, all_settings.size())};
  if (!slot_tokens_.empty()) outcome.slot_tokens = harness.Get(op.slot_tokens, slot_tokens_.size());
  return outcome;
}

std::vector<double> SampleCase::Probabilities(size_t row, float slack) const {
  SampleRow settings = settings_[row];
  if (!masks_[row].empty()) settings.mask = masks_[row].data();
  settings.top_p += slack;
  settings.min_p *= 1 - slack;
  return reference::TokenProbabilities(std::span(logits_).subspan(row * stride_, vocab_size_),
                                       settings, adjustments_.data(), slot_tokens_.data());
}

}  // namespace spillway
