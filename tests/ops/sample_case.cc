#include "tests/ops/sample_case.h"

#include <limits>

#include "kernels/api/sizes.h"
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
  std::vector<SampleRow> all_settings;
  for (const float uniform : uniforms) {
    for (const SampleRow& row : settings_) all_settings.emplace_back(row).uniform = uniform;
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
  settings.top_p += slack;
  settings.min_p *= 1 - slack;
  return reference::TokenProbabilities(std::span(logits_).subspan(row * stride_, vocab_size_),
                                       settings, adjustments_.data(), slot_tokens_.data());
}

}  // namespace spillway
