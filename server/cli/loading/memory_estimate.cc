#include "server/cli/loading/memory_estimate.h"

#include <algorithm>

#include "engine/quantize/quantize_on_load.h"
#include "engine/runtime/engine_limits.h"
#include "engine/runtime/load_engine.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cuda/card_memory.h"
#include "kernels/cuda/matmul/layout_choice.h"

namespace spillway {
namespace {

// A matrix of the group, without its data.
Matrix ShapeOf(const MatrixGroup& group) {
  const MatrixFormat& format = group.format;
  if (format.dense()) return DenseMatrix{.outputs = group.outputs, .inputs = group.inputs};
  if (format.block) return BlockMatrix{group.outputs, group.inputs, *format.block};
  return QuantizedMatrix{.outputs = group.outputs,
                         .inputs = group.inputs,
                         .bits = format.bits,
                         .group_size = format.group_size < 0 ? group.inputs : format.group_size,
                         .axis = format.axis};
}

size_t HeldBytes(const MatrixGroup& group, const DeviceInfo& device, const DeviceFlags& flags) {
  if (device.is_gpu()) return cuda::MatrixBytes(ShapeOf(group));
  return CpuMatrixBytes(ShapeOf(group), InstructionSetOf(flags));
}

size_t HeldWeightBytes(const OpenedModel& model, const DeviceInfo& device,
                       const DeviceFlags& flags) {
  size_t bytes = model.source->EstimateBytes();
  for (const MatrixGroup& group : model.matrices) {
    if (group.routed) continue;
    bytes += group.count * HeldBytes(group, device, flags);
    bytes -= group.count * group.format.DeviceBytes(group.outputs, group.inputs);
  }
  return bytes;
}

// Estimates the scratch of the smallest step, in which layers and logits share the same room.
size_t LeastScratchBytes(const ModelSpec& spec, const DeviceInfo& device, size_t growable) {
  size_t recurrent = 0;  // attention's rows are covered by the multiple of the hidden size
  for (const LayerSpec& layer : spec.layers) {
    if (std::holds_alternative<AttentionSpec>(layer.mixer)) continue;
    const MixerWidths widths = MakeMixer(layer)->widths();
    recurrent = std::max<size_t>(recurrent, widths.projected + widths.output);
  }
  const size_t row =
      sizeof(float) * (size_t{4} * spec.hidden_size + size_t{2} * spec.ffn_size + recurrent) +
      sizeof(float) * spec.experts.top_k * (spec.hidden_size + spec.experts.width);
  const size_t logit_row = sizeof(float) * spec.vocab_size;
  const size_t logits = std::clamp(growable / 32, logit_row, kPageTokens * logit_row);
  const size_t split_sums = device.is_gpu() ? 4 * kKiB * spec.hidden_size : 0;
  return std::max(kPageTokens * row + split_sums, 2 * logits) + 3 * logit_row;
}

void PlaceOffloaded(const ExpertPlan& plan, const DeviceInfo& device, const ExpertOptions& options,
                    size_t spare, MemoryEstimate& estimate) {
  const ExpertLayout& layout = plan.layout;
  estimate.slots = plan.pools.SlotsIn(spare);
  estimate.slot_bytes = estimate.slots == 0
                            ? layout.max_record_bytes()
                            : plan.pools.OffsetOf(plan.pools.SlotsIn(spare)) / estimate.slots;
  const size_t host =
      std::max(ExpertHostBytes(device, layout, options), 2 * layout.max_record_bytes());
  estimate.host_bytes = std::min(host, estimate.experts);
  if (host < estimate.experts) estimate.disk_bytes = estimate.experts;
}

// Widths between 4 and 8 take as much room as 8.
std::string WidestQuantizing(const OpenedModel& stored, const DeviceInfo& device,
                             const ModelFlags& flags, int least_context, bool allow_disk) {
  for (const int bits : {8, 4, 3, 2}) {
    const absl::StatusOr<OpenedModel> model = QuantizeOnLoad(stored, {.bits = bits});
    if (!model.ok()) break;
    const absl::StatusOr<MemoryEstimate> estimate = EstimateMemory(*model, device, flags);
    if (estimate.ok() && estimate->max_context >= least_context &&
        (allow_disk || estimate->disk_bytes == 0)) {
      const std::string value = fmt::format("hqq:{}", bits);
      // Where an estimate was too hopeful, the same command would fail again.
      if (value == flags.quantize || (bits == 4 && flags.quantize == "hqq")) continue;
      return CommandWith(flags.command_line, "--quantize", value);
    }
  }
  return "";
}

}  // namespace

absl::StatusOr<DeviceInfo> EstimateChosenDevice(const ModelFlags& flags) {
  using Kind = DeviceChoice::Kind;
  DeviceFlags device = flags.device;
  if (device.choice.kind != Kind::kCpu) {
    absl::StatusOr<DeviceInfo> card = EstimateCard(device.choice.index);
    if (card.ok()) return card;
    if (device.choice.kind == Kind::kCuda || device.kernel_tier.starts_with("sm")) {
      if (flags.memory_budget) return NominalCard();
      return InvalidArgument("{}; give --memory-budget to plan for a card of that size",
                             MessageOf(card.status()));
    }
  }
  device.choice.kind = Kind::kCpu;
  SPILLWAY_ASSIGN_OR_RETURN(const ChosenDevice cpu, OpenChosenDevice(device));
  return cpu.device->info();
}

absl::StatusOr<MemoryEstimate> EstimateMemory(const OpenedModel& model, const DeviceInfo& device,
                                              const ModelFlags& flags) {
  const ModelSpec& spec = model.source->spec();
  SPILLWAY_RETURN_IF_ERROR(CheckEngineOptions(
      spec, device, {.memory_budget = flags.memory_budget, .max_context = flags.max_context}));
  const KvShape cache = KvShapeOf(spec, flags.kv_format);
  MemoryEstimate estimate{.budget = flags.memory_budget.value_or(device.usable_memory),
                          .weights = HeldWeightBytes(model, device, flags.device),
                          .kv_per_token = cache.page_bytes() / kPageTokens,
                          .state_per_sequence = cache.state_bytes()};
  const int context = flags.max_context.value_or(spec.max_context);
  const size_t growable = estimate.budget - std::min(estimate.budget, estimate.weights);
  SPILLWAY_ASSIGN_OR_RETURN(
      const ExpertPlan plan,
      PlanExperts(*model.source, device,
                  RoomForExperts(spec, flags.kv_format, device, context, growable), flags.experts));
  estimate.experts = plan.layout.total_bytes();
  estimate.offloaded = plan.offloaded;
  if (plan.offloaded) PlaceOffloaded(plan, device, flags.experts, growable, estimate);

  const size_t beside_experts = growable - std::min(growable, plan.FloorBytes());
  const CacheRoom room = RoomBesideScratch(spec, flags.kv_format, plan,
                                           LeastScratchBytes(spec, device, beside_experts), context,
                                           growable, ChooseExtent(beside_experts, device.granule));
  estimate.max_context = static_cast<int>(std::min<size_t>(context, room.pages * kPageTokens));

  SPILLWAY_ASSIGN_OR_RETURN(const ExpertPlan leanest,
                            PlanExperts(*model.source, device, 0, flags.experts));
  estimate.least_budget = estimate.weights + RoomBesideScratch(spec, flags.kv_format, leanest,
                                                               LeastScratchBytes(spec, device, 0),
                                                               context, 0, device.granule)
                                                 .least_growable;
  return estimate;
}

std::string CommandThatFits(const OpenedModel& stored, const DeviceInfo& device,
                            const ModelFlags& flags) {
  constexpr int kOrdinaryContext = 2048;
  const int ordinary =
      flags.max_context.value_or(std::min(stored.source->spec().max_context, kOrdinaryContext));
  for (const int least_context : {ordinary, 1}) {
    for (const bool allow_disk : {false, true}) {
      std::string command = WidestQuantizing(stored, device, flags, least_context, allow_disk);
      if (!command.empty()) return command;
    }
  }
  return "";
}

std::optional<std::string> WarnOfDenseExpertsOnDisk(const OpenedModel& model,
                                                    const DeviceInfo& device,
                                                    const ModelFlags& flags) {
  if (!model.dense) return std::nullopt;
  const absl::StatusOr<MemoryEstimate> estimate = EstimateMemory(model, device, flags);
  if (!estimate.ok() || !estimate->fits() || estimate->disk_bytes == 0) return std::nullopt;
  const std::string command = WidestQuantizing(model, device, flags, 1, /*allow_disk=*/false);
  if (command.empty()) return std::nullopt;
  return fmt::format(
      "the {} of dense experts do not fit in memory and will be read from disk, which is slow; "
      "write a smaller copy with spillway quantize, or quantize them at each start with: {}",
      FormatBytes(estimate->experts), command);
}

}  // namespace spillway
