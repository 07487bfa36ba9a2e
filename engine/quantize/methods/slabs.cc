#include "engine/quantize/methods/slabs.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "engine/quantize/methods/solver_memory.h"

namespace spillway {
namespace {

// A GPU wants many columns at once, and a CPU a slab that stays in its cache.
int OutputsInASlab(const Device& device, const DenseMatrix& matrix) {
  constexpr int kLeastOutputs = 512;
  const int weights = device.info().is_gpu() ? 1 << 25 : 1 << 19;
  const int slabs = CeilDiv(matrix.outputs, std::max(kLeastOutputs, weights / matrix.inputs));
  return std::min(matrix.outputs, RoundUp(CeilDiv(matrix.outputs, slabs), kColumnMultiple));
}

std::vector<int32_t> PlacesIn(const std::vector<int32_t>& order) {
  std::vector<int32_t> places(order.size());
  for (size_t place = 0; place < order.size(); ++place) {
    places[order[place]] = static_cast<int32_t>(place);
  }
  return places;
}

// Copies `rows` of a slab's 32-bit results into the columns that they have in the whole matrix.
void PlaceColumns(const Plane& slab, Extent extent, void* whole, int first_output, int outputs) {
  for (int row = 0; row < extent.rows; ++row) {
    const size_t offset = static_cast<size_t>(row) * outputs + first_output;
    std::memcpy(static_cast<float*>(whole) + offset, slab.at(row), extent.columns * sizeof(float));
  }
}

}  // namespace

void WeightSlab::RoundToNearest(Solver& solver) const {
  solver.Run(RoundOp{.groups = groups, .weights = weights, .levels = levels, .codes = weights});
}

int GroupSizeOf(const Unquantized& source) {
  const int size = source.precision.group_size;
  SPILLWAY_CHECK(size > 0 || size == kOneGroup);
  return size == kOneGroup ? source.matrix.inputs : std::min(size, source.matrix.inputs);
}

LevelRules LevelRulesOf(const Unquantized& source) {
  SPILLWAY_CHECK(source.precision.bits >= 1 && source.precision.bits <= 8);
  return {source.precision.bits, source.rules.scale_type, source.rules.symmetric,
          source.rules.min_zero};
}

absl::Status CheckScales(std::span<const float> scales, DType scale_type) {
  const float largest = scale_type == DType::kF16 ? kMaxHalf : 0x1.FEp127F;
  const auto bad = std::ranges::find_if_not(scales, [&](float scale) { return scale <= largest; });
  if (bad == scales.end()) return absl::OkStatus();
  return std::isnan(*bad) ? InvalidArgument("a weight is infinite or not a number")
                          : InvalidArgument("its weights are too large for the format's scales");
}

absl::StatusOr<QuantizedMatrix> QuantizeInSlabs(Device& device, const Unquantized& source,
                                                const SlabNeeds& needs,
                                                absl::FunctionRef<void(WeightSlab)> queue_method) {
  const DenseMatrix& dense = source.matrix;
  const int inputs = dense.inputs;
  SPILLWAY_CHECK(inputs > 0 && dense.outputs > 0);
  const int asked_size = source.precision.group_size;
  QuantizedMatrix result = {.outputs = dense.outputs,
                            .inputs = inputs,
                            .bits = source.precision.bits,
                            .group_size = asked_size == kOneGroup ? inputs : asked_size,
                            .input_order = needs.input_order};
  const int groups = CeilDiv(inputs, GroupSizeOf(source));
  const int word_rows = result.code_rows();
  const auto words = AllocateShared<uint32_t>(static_cast<size_t>(word_rows) * dense.outputs);
  result.codes = words;
  result.scales.resize(static_cast<size_t>(groups) * dense.outputs);
  result.zeros.resize(result.scales.size());

  const int slab_outputs = OutputsInASlab(device, dense);
  const size_t most_columns = PaddedColumns(slab_outputs);
  const size_t row_bytes = inputs * SizeOf(dense.dtype);
  const int result_rows = 2 * groups + word_rows;  // scales, zeros and words, fetched together
  std::byte* stored = nullptr;
  int32_t* order = nullptr;
  int32_t* places = nullptr;
  float* planes = nullptr;
  SPILLWAY_ASSIGN_OR_RETURN(
      const Buffer memory,
      AllocateForSolver(device,
                        {{stored, slab_outputs * row_bytes},
                         {order, needs.input_order.size()},
                         {places, needs.input_order.size()},
                         {planes, (result_rows + inputs + needs.spare_rows) * most_columns}}));
  const std::vector<int32_t> host_places = PlacesIn(needs.input_order);
  QueueUpload(device, order, needs.input_order);
  QueueUpload(device, places, host_places);
  const auto fetched = AllocateShared<float>(result_rows * most_columns);

  for (int first = 0; first < dense.outputs; first += slab_outputs) {
    const int outputs = std::min(slab_outputs, dense.outputs - first);
    const int columns = PaddedColumns(outputs);
    WeightSlab slab = {.groups = {inputs, columns, GroupSizeOf(source)},
                       .spare = {planes, columns}};
    slab.levels = {LevelRulesOf(source), slab.Take(groups), slab.Take(groups)};
    auto* slab_words = reinterpret_cast<uint32_t*>(slab.Take(word_rows).data);
    slab.weights = slab.Take(inputs);

    device.CopyIn(stored, static_cast<const std::byte*>(dense.values.get()) + first * row_bytes,
                  outputs * row_bytes);
    device.solver()->Run(TransposeOp{.extent = {inputs, columns},
                                     .outputs = outputs,
                                     .source = {stored, dense.dtype, inputs},
                                     .order = order,
                                     .target = slab.weights});
    queue_method(slab);
    device.solver()->Run(PackOp{inputs, columns, result.bits, slab.weights, places, slab_words});
    device.CopyOut(fetched.get(), planes, sizeof(float) * result_rows * columns);
    SPILLWAY_RETURN_IF_ERROR(device.InsertFence()->Wait());

    const Plane host = {fetched.get(), columns};
    PlaceColumns(host, {groups, outputs}, result.scales.data(), first, dense.outputs);
    PlaceColumns(host.From(groups), {groups, outputs}, result.zeros.data(), first, dense.outputs);
    PlaceColumns(host.From(2 * groups), {word_rows, outputs}, words.get(), first, dense.outputs);
  }
  SPILLWAY_RETURN_IF_ERROR(CheckScales(result.scales, source.rules.scale_type));
  return result;
}

absl::StatusOr<Quantized> QuantizeByRounding(Device& device, const Unquantized& source) {
  const auto round = [&](const WeightSlab& slab) {
    device.solver()->Run(FitOp{slab.groups, slab.weights, slab.levels});
    slab.RoundToNearest(*device.solver());
  };
  SPILLWAY_ASSIGN_OR_RETURN(QuantizedMatrix matrix, QuantizeInSlabs(device, source, {}, round));
  return Quantized{std::move(matrix)};
}

}  // namespace spillway
