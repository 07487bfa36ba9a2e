#include "engine/weights/expert_encoding.h"

#include <algorithm>
#include <numeric>

#include "base/message_text.h"
#include "kernels/api/tiled_matrix.h"

namespace spillway {
namespace {

constexpr PackedEncoding kUnpacked = {.bits = 16};

PackedEncoding HoldingBoth(const PackedEncoding& left, const PackedEncoding& right) {
  if (left.block || right.block) return left == right ? left : kUnpacked;
  const int bits = std::max(left.bits, right.bits);
  if (bits == kUnpacked.bits || left.output_group != right.output_group) return kUnpacked;
  return {bits, std::min(left.group_inputs, right.group_inputs), left.output_group};
}

PackedEncoding HoldingAll(std::span<const StoredExpert> experts,
                          StoredMatrix StoredExpert::* kind) {
  PackedEncoding common = PackedEncodingOf((experts[0].*kind).format);
  for (const StoredExpert& expert : experts) {
    common = HoldingBoth(common, PackedEncodingOf((expert.*kind).format));
  }
  return common;
}

bool WidensAny(std::span<const StoredExpert> experts, const ModelSpec& spec) {
  const ExpertEncoding encoding = FitToShape(CommonEncoding(experts), spec);
  const auto widens = [](const PackedEncoding& common, const StoredMatrix& matrix) {
    return common.bits == kUnpacked.bits && !matrix.format.dense();
  };
  return std::ranges::any_of(experts, [&](const StoredExpert& expert) {
    return widens(encoding.gate_and_up, expert.gate) ||
           widens(encoding.up.value_or(encoding.gate_and_up), expert.up) ||
           widens(encoding.down, expert.down);
  });
}

}  // namespace

PackedEncoding PackedEncodingOf(const MatrixFormat& format) {
  if (format.block) return {.bits = format.bits, .block = format.block};
  const int group_inputs = format.group_size < 0 ? 128 : std::gcd(format.group_size, 128);
  if (format.dense() || group_inputs < kStepInputs) return kUnpacked;
  const int bits = format.bits <= 4 ? format.bits : 8;
  if (format.axis == GroupAxis::kInputs) return {bits, group_inputs};
  return format.group_size < 0 ? kUnpacked : PackedEncoding{bits, kStepInputs, format.group_size};
}

ExpertEncoding CommonEncoding(std::span<const StoredExpert> experts) {
  if (experts.empty()) return {};
  const PackedEncoding gate = HoldingAll(experts, &StoredExpert::gate);
  const PackedEncoding up = HoldingAll(experts, &StoredExpert::up);
  ExpertEncoding common = {HoldingBoth(gate, up), HoldingAll(experts, &StoredExpert::down)};
  if ((gate.block || up.block) && gate != up) {
    // Groups across outputs exist only for a gate and an up that are interleaved.
    common.gate_and_up = gate.output_group == 0 ? gate : kUnpacked;
    common.up = up.output_group == 0 ? up : kUnpacked;
  }
  for (const StoredExpert& expert : experts) {
    // A record has one order of the inputs, and one of the channels.
    if (expert.gate.format.order_digest != expert.up.format.order_digest ||
        (common.gate_and_up.output_group != 0 && expert.down.format.act_order)) {
      return {kUnpacked, common.down};
    }
    common.has_input_order |= expert.gate.format.act_order;
  }
  if (common.gate_and_up.bits == kUnpacked.bits) common.has_input_order = false;
  return common;
}

ExpertEncoding FitToShape(ExpertEncoding encoding, const ModelSpec& spec) {
  const int width = spec.experts.width;
  if (const int group = encoding.gate_and_up.output_group;
      group != 0 && (width % group != 0 || width % kChunkInputs != 0)) {
    encoding.gate_and_up = kUnpacked;
  }
  if (const int64_t group = encoding.down.output_group;
      group != 0 && spec.hidden_size % (2 * group) != 0) {
    encoding.down = kUnpacked;
  }
  return encoding;
}

std::optional<std::string> WarnOfWidenedExperts(const StoredModel& model, const ModelSpec& spec) {
  const size_t layers = std::ranges::count_if(
      model.layers, [&](const StoredLayer& layer) { return WidensAny(layer.experts, spec); });
  if (layers == 0) return std::nullopt;
  return fmt::format(
      "quantized experts in {} are widened to 16 bits, which is larger and slower; to avoid it, "
      "use a copy with a layer's experts quantized alike, in groups of a multiple of 16 inputs, "
      "and one "
      "act-order for gate and up",
      CountOf(layers, "layer"));
}

}  // namespace spillway
