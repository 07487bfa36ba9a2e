#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/sizes.h"
#include "engine/quantize/methods/precision.h"
#include "engine/quantize/output/folder/target_folder.h"

namespace spillway {

struct QuantizeOptions {
  Method method = Method::kHqq;
  int bits = 4;
  // By default the largest of 128 (not for HQQ), 64 and 32 that divides every matrix's inputs.
  std::optional<int> group_size;
  std::optional<int> expert_bits;  // by default as in the other layers
  std::optional<int> expert_group_size;
  bool act_order = false;
  // For rtn and gptq. By default true at 4 and 8 bits, where most other servers read nothing else.
  std::optional<bool> symmetric;
  double damping = 0.01;
  OutputTarget target;
  size_t shard_bytes = 4096 * kMiB;
  int threads = 1;  // for the work that stays on the host
};

// Token sequences. None is empty or longer than the model's context.
using TokenWindows = std::vector<std::vector<int32_t>>;

constexpr bool NeedsCalibration(Method method) {
  return method == Method::kGptq || method == Method::kAwq;
}

}  // namespace spillway
