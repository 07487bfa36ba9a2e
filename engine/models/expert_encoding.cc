#include "engine/models/expert_encoding.h"

#include <algorithm>
#include <numeric>

#include "engine/checkpoint/examples.h"

namespace spillway {
namespace {

constexpr PackedEncoding kUnpacked = {.bits = 16};

PackedEncoding HoldingBoth(const PackedEncoding& left, const PackedEncoding& right) {
  if (left.bits == kUnpacked.bits || right.bits == kUnpacked.bits) return kUnpacked;
  return {std::max(left.bits, right.bits), std::min(left.group_inputs, right.group_inputs)};
}

bool WidensAny(std::span<const StoredExpert> experts) {
  const ExpertEncoding encoding = CommonEncoding(experts);
  const auto widens = [](const PackedEncoding& common, const StoredMatrix& matrix) {
    return common.bits == kUnpacked.bits && !matrix.format.dense();
  };
  return std::ranges::any_of(experts, [&](const StoredExpert& expert) {
    return widens(encoding.gate_and_up, expert.gate) || widens(encoding.gate_and_up, expert.up) ||
           widens(encoding.down, expert.down);
  });
}

}  // namespace

PackedEncoding PackedEncodingOf(const MatrixFormat& format) {
  const int group_inputs = format.group_size < 0 ? 128 : std::gcd(format.group_size, 128);
  if (format.dense() || group_inputs < 32) return kUnpacked;
  return {.bits = format.bits <= 4 ? 4 : 8, .group_inputs = group_inputs};
}

ExpertEncoding CommonEncoding(std::span<const StoredExpert> experts) {
  ExpertEncoding common;
  for (const auto& [gate, up, down] : experts) {
    const PackedEncoding pair =
        gate.format.order_digest == up.format.order_digest
            ? HoldingBoth(PackedEncodingOf(gate.format), PackedEncodingOf(up.format))
            : kUnpacked;
    common.gate_and_up = HoldingBoth(common.gate_and_up, pair);
    common.down = HoldingBoth(common.down, PackedEncodingOf(down.format));
    common.has_input_order |= gate.format.act_order;
  }
  if (common.gate_and_up.bits == kUnpacked.bits) common.has_input_order = false;
  return common;
}

std::optional<std::string> WarnOfWidenedExperts(const StoredModel& model) {
  const size_t layers = std::ranges::count_if(
      model.layers, [](const StoredLayer& layer) { return WidensAny(layer.experts); });
  if (layers == 0) return std::nullopt;
  return fmt::format(
      "quantized experts in {} are widened to 16 bits, which is larger and slower; to avoid it, "
      "use a copy with every expert quantized in groups of a multiple of 32, and one act-order for "
      "gate and up",
      CountOf(layers, "layer"));
}

}  // namespace spillway
