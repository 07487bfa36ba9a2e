#pragma once

#include <span>
#include <vector>

#include "tests/unit/support/device_harness.h"

namespace spillway {

// Rows of logits with their settings, and the slots that they read and write.
class SampleCase {
 public:
  struct Outcome {
    std::vector<SampleResult> results;  // [launch][row]
    std::vector<int32_t> slot_tokens;
  };

  explicit SampleCase(int vocab_size, std::vector<int32_t> slot_tokens = {});

  void AddRow(const std::vector<float>& logits, SampleRow settings,
              const std::vector<TokenAdjustment>& adjustments = {});

  // Gives the last row a mask, which is late unless it has the row's mask_stamp.
  void Mask(const std::vector<int32_t>& allowed, uint32_t stamp);

  // Launches once for each of `uniforms`, giving that value to every row.
  Outcome Run(Device& device, const std::vector<float>& uniforms = {0.5F},
              Launch launch = Launch::kOnce) const;

  // Exact chances, with the row's top_p raised and min_p lowered by `slack`.
  [[nodiscard]] std::vector<double> Probabilities(size_t row, float slack = 0) const;

  [[nodiscard]] const std::vector<SampleRow>& settings() const { return settings_; }

 private:
  int vocab_size_;
  int stride_;
  std::vector<int32_t> slot_tokens_;
  std::vector<float> logits_;
  std::vector<SampleRow> settings_;
  std::vector<TokenAdjustment> adjustments_;
  std::vector<std::vector<uint32_t>> masks_;  // by row; empty for none
};

}  // namespace spillway
