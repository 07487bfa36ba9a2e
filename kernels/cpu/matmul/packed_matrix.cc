#include "kernels/cpu/matmul/packed_matrix.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/api/blocks/block_tiles.h"
#include "kernels/cpu/blocks/block_panels.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/experts/tile_writer.h"
#include "kernels/cpu/kernel_set.h"
#include "kernels/cpu/matmul/code_shuffles.h"
#include "kernels/cpu/processor.h"
#include "kernels/reference/host_device.h"

namespace spillway {
namespace {

absl::Status AllocateData(PackedMatrix& packed) {
  SPILLWAY_ASSIGN_OR_RETURN(packed.data, AllocateHost(packed.data_bytes));
  AdviseHugePages(packed.data.get(), packed.data_bytes);
  std::memset(packed.data.get(), 0, packed.data_bytes);
  return absl::OkStatus();
}

DType StoredType(const DenseMatrix& matrix) {
  if (matrix.dtype != DType::kF32) return matrix.dtype;
  const std::span values(static_cast<const float*>(matrix.values.get()),
                         static_cast<size_t>(matrix.outputs) * matrix.inputs);
  const auto too_large = [](float value) { return std::abs(value) > kMaxHalf; };
  return std::ranges::any_of(values, too_large) ? DType::kBF16 : DType::kF16;
}

void PackDense(const DenseMatrix& matrix, PackedMatrix& packed) {
  const DType stored = StoredType(matrix);
  const size_t width = packed.width;
  const size_t inputs = matrix.inputs;
  packed.packing = stored == DType::kF16 ? Packing::kHalf : Packing::kBFloat;
  std::vector<uint16_t> narrowed;
  for (int panel = 0; panel < packed.panels; ++panel) {
    const size_t first = panel * width;
    const size_t lanes = std::min(width, matrix.outputs - first);
    const uint16_t* rows = nullptr;
    if (matrix.dtype == stored) {
      rows = static_cast<const uint16_t*>(matrix.values.get()) + first * inputs;
    } else {
      narrowed.resize(lanes * inputs);
      FromFloats(static_cast<const float*>(matrix.values.get()) + first * inputs, narrowed.size(),
                 stored, narrowed.data());
      rows = narrowed.data();
    }
    auto* target = reinterpret_cast<uint16_t*>(packed.panel(panel));
    // A block at a time, so that both sides of the transposition stay in L1.
    for (size_t block = 0; block < inputs; block += kBlockInputs) {
      const size_t end = std::min(inputs, block + kBlockInputs);
      for (size_t lane = 0; lane < lanes; ++lane) {
        for (size_t k = block; k < end; ++k) target[k * width + lane] = rows[lane * inputs + k];
      }
    }
  }
}

// Packs one panel's codes for the inputs from `begin` to `end` in the order of groups.
void PackCodes(const QuantizedMatrix& matrix, const PackedMatrix& packed, int panel, int begin,
               int end, uint32_t* __restrict target) {
  const int first = panel * packed.width;
  const int lanes = std::min(packed.width, matrix.outputs - first);
  const uint32_t mask = (1U << matrix.bits) - 1;
  for (int place = begin; place < end; ++place) {
    const int bit = (matrix.input_order.empty() ? place : matrix.input_order[place]) * matrix.bits;
    const int from = bit % 32;
    const uint32_t* low =
        matrix.codes.get() + static_cast<size_t>(bit / 32) * matrix.outputs + first;
    const int to = CodeShift(place - begin, packed.field_bits, packed.input_bits);
    uint32_t* row =
        target + static_cast<size_t>(CodeRow(place - begin, packed.field_bits)) * packed.width;
    for (int lane = 0; lane < lanes; ++lane) row[lane] |= (low[lane] >> from & mask) << to;
    if (from + matrix.bits <= 32) continue;
    const uint32_t* high = low + matrix.outputs;
    for (int lane = 0; lane < lanes; ++lane) row[lane] |= (high[lane] << (32 - from) & mask) << to;
  }
}

void PackGroupCodes(const QuantizedMatrix& matrix, const PackedMatrix& packed, int panel, int group,
                    std::byte* target) {
  const int begin = group * packed.group_blocks * kBlockInputs;
  const int end = std::min(matrix.inputs, begin + packed.group_blocks * kBlockInputs);
  if (!packed.folded()) {
    return PackCodes(matrix, packed, panel, begin, end, reinterpret_cast<uint32_t*>(target));
  }
  for (int first = begin; first < end; first += kBlockInputs) {
    std::array<uint32_t, size_t{4} * 2 * kMaxLanes> rows{};
    PackCodes(matrix, packed, panel, first, std::min(end, first + kBlockInputs), rows.data());
    FoldPieces(std::span(rows).first(size_t{4} * packed.width), matrix.bits, target);
    target += sizeof(uint32_t) * packed.block_rows * packed.width;
  }
}

float UnitFor(const QuantizedMatrix& matrix, float middle_code) {
  float largest = 0;
  for (size_t i = 0; i < matrix.scales.size(); ++i) {
    const float reach = std::max(1.0F, std::abs(middle_code - matrix.zeros[i]));
    const float size = std::abs(matrix.scales[i]) * reach;
    if (std::isfinite(size)) largest = std::max(largest, size);
  }
  return std::ldexp(1.0F, std::max(std::ilogb(largest), -64) - 14);
}

void PackBlockGroups(const QuantizedMatrix& matrix, PackedMatrix& packed) {
  packed.middle_code = static_cast<float>(1 << (matrix.bits - 1));
  packed.unit = UnitFor(matrix, packed.middle_code);
  const int groups = CeilDiv(packed.blocks, packed.group_blocks);
  const size_t row_bytes = packed.width * sizeof(uint32_t);
  const size_t group_bytes = (1 + packed.group_blocks * packed.block_rows) * row_bytes;
  for (int panel = 0; panel < packed.panels; ++panel) {
    const int first = panel * packed.width;
    for (int group = 0; group < groups; ++group) {
      std::byte* start = packed.panel(panel) + group * group_bytes;
      auto* halves = reinterpret_cast<uint16_t*>(start);
      for (int lane = 0; lane < std::min(packed.width, matrix.outputs - first); ++lane) {
        const size_t entry = static_cast<size_t>(group) * matrix.outputs + first + lane;
        const float scale = matrix.scales[entry] / packed.unit;
        halves[lane] = FloatToHalf(scale);
        halves[packed.width + lane] =
            FloatToHalf((packed.middle_code - matrix.zeros[entry]) * scale);
      }
      PackGroupCodes(matrix, packed, panel, group, start + row_bytes);
    }
  }
}

// The matrix's output for each of the tiled one's.
std::vector<int32_t> TiledOutputs(const QuantizedMatrix& matrix) {
  const bool across_outputs = matrix.axis == GroupAxis::kOutputs;
  const int groups = matrix.groups();
  std::vector<int32_t> outputs;
  for (int output = 0; output < matrix.outputs; ++output) {
    outputs.push_back(output);
    if (across_outputs && groups % 2 == 1 && (output + 1) % groups == 0) {
      outputs.push_back(kPaddingIndex);
    }
  }
  return outputs;
}

void PackAsTiles(const Matrix& source, PackedMatrix& packed) {
  const auto& matrix = std::get<QuantizedMatrix>(source);
  packed.unit = UnitFor(matrix, static_cast<float>(1 << (matrix.bits - 1)));
  const std::vector<int32_t> outputs = TiledOutputs(matrix);
  packed.tiled.gather = packed.gather.empty() ? nullptr : packed.gather.data();
  packed.tiled.strips = packed.data.get();
  std::vector<int32_t> inputs(matrix.inputs);
  std::iota(inputs.begin(), inputs.end(), 0);
  std::ranges::copy(matrix.input_order, inputs.begin());
  const std::array parts = {&source};
  WriteTiles({parts, outputs, inputs, 1 / packed.unit}, packed.tiled, {&packed.tiled.strips, 1});
}

// Across outputs, a panel's lanes are consecutive groups, so each input's list wraps around.
size_t TableStep(const QuantizedMatrix& matrix, const PackedMatrix& packed) {
  return matrix.axis == GroupAxis::kOutputs ? matrix.groups() + packed.width - 1 : packed.width;
}

size_t TableEntries(const QuantizedMatrix& matrix, const PackedMatrix& packed) {
  const size_t groups = matrix.groups();
  return TableStep(matrix, packed) *
         (matrix.axis == GroupAxis::kOutputs ? matrix.inputs : groups * packed.panels);
}

GroupTables MakeTables(const QuantizedMatrix& matrix, const PackedMatrix& packed) {
  const size_t groups = matrix.groups();
  const size_t width = packed.width;
  const bool across_outputs = matrix.axis == GroupAxis::kOutputs;
  GroupTables tables{.inputs_per_step = across_outputs ? 1 : matrix.group_size,
                     .step = TableStep(matrix, packed)};
  const size_t size = TableEntries(matrix, packed);
  tables.scales.resize(size);
  tables.offsets.resize(size);
  for (size_t i = 0; i < size; ++i) {
    size_t entry = i % tables.step % groups * matrix.inputs + i / tables.step;
    if (!across_outputs) {
      const size_t output = i / (groups * width) * width + i % width;
      if (output >= static_cast<size_t>(matrix.outputs)) continue;
      entry = i / width % groups * matrix.outputs + output;
    }
    tables.scales[i] = matrix.scales[entry];
    tables.offsets[i] = -matrix.zeros[entry] * matrix.scales[entry];
  }
  for (int panel = 0; panel < packed.panels; ++panel) {
    tables.panel_starts.push_back(across_outputs ? panel * width % groups : panel * width * groups);
  }
  return tables;
}

void LayOutQuantized(const QuantizedMatrix& matrix, PackedMatrix& packed) {
  const bool along_inputs = matrix.axis == GroupAxis::kInputs;
  const size_t row_bytes = packed.width * sizeof(uint32_t);
  packed.field_bits = matrix.bits <= 4 ? 4 : 8;
  if (along_inputs &&
      (matrix.group_size % kBlockInputs == 0 || matrix.group_size >= matrix.inputs)) {
    packed.packing = Packing::kBlockGroups;
    packed.group_blocks = CeilDiv(std::min(matrix.group_size, matrix.inputs), kBlockInputs);
    packed.block_rows = matrix.bits < 4 ? matrix.bits : CodeRow(kBlockInputs, packed.field_bits);
    const int groups = CeilDiv(packed.blocks, packed.group_blocks);
    packed.panel_bytes = (groups + packed.blocks * packed.block_rows) * row_bytes;
  } else if (matrix.group_size % kStepInputs == 0 &&
             (along_inputs || matrix.outputs % matrix.group_size == 0)) {
    packed.packing = Packing::kTiles;
    packed.tiled = {.outputs = static_cast<int>(TiledOutputs(matrix).size()),
                    .inputs = matrix.inputs,
                    .encoding = {matrix.bits <= 4 ? matrix.bits : 8, kStepInputs,
                                 along_inputs ? 0 : matrix.group_size}};
  } else {
    packed.packing = Packing::kTableGroups;
    packed.panel_bytes = CodeRow(packed.blocks * kBlockInputs, packed.field_bits) * row_bytes;
  }
}

// Grids come in whole strips, and cost more to look up than to transpose, so they stay tiles.
void LayOutBlocks(const BlockMatrix& matrix, ByteDots byte_dots, PackedMatrix& packed) {
  if (matrix.encoding.is_grid()) {
    packed.packing = Packing::kTiles;
    packed.tiled = {nullptr, matrix.outputs, matrix.inputs, TileEncodingOf(matrix.encoding)};
    return;
  }
  packed.packing = Packing::kBlockPanels;
  packed.plan = PlanForPanels(matrix.encoding, byte_dots);
  packed.panel_bytes = BlockPanelBytes(packed);
}

void PackBlocks(const BlockMatrix& matrix, PackedMatrix& packed) {
  if (packed.packing == Packing::kBlockPanels) return PackBlockPanels(matrix, packed);
  packed.tiled.strips = packed.data.get();
  WriteBlockTiles(matrix, 0, packed.tiled, {&packed.tiled.strips, 1});
}

// Chooses the packing and works out its sizes, from the matrix's shape and groups alone.
void LayOut(const Matrix& matrix, ByteDots byte_dots, PackedMatrix& packed) {
  if (const auto* quantized = std::get_if<QuantizedMatrix>(&matrix)) {
    LayOutQuantized(*quantized, packed);
  } else if (const auto* blocks = std::get_if<BlockMatrix>(&matrix)) {
    LayOutBlocks(*blocks, byte_dots, packed);
  } else {
    packed.panel_bytes = sizeof(uint16_t) * packed.width * packed.blocks * kBlockInputs;
  }
  packed.data_bytes =
      packed.packing == Packing::kTiles ? packed.tiled.bytes() : packed.panel_bytes * packed.panels;
}

void PackQuantized(const Matrix& source, const UploadOptions& options, bool allow_byte_inputs,
                   PackedMatrix& packed) {
  const auto& matrix = std::get<QuantizedMatrix>(source);
  if (!options.input_is_ordered) packed.gather = matrix.input_order;
  if (packed.packing == Packing::kBlockGroups) {
    if (allow_byte_inputs && packed.field_bits == 4) packed.input_bits = 8;
    return PackBlockGroups(matrix, packed);
  }
  if (packed.packing == Packing::kTiles) return PackAsTiles(source, packed);
  packed.tables = MakeTables(matrix, packed);
  for (int panel = 0; panel < packed.panels; ++panel) {
    PackCodes(matrix, packed, panel, 0, matrix.inputs,
              reinterpret_cast<uint32_t*>(packed.panel(panel)));
  }
}

size_t TableBytes(size_t entries, size_t panels) {
  return 2 * entries * sizeof(float) + panels * sizeof(size_t);
}

}  // namespace

size_t PackedMatrix::bytes() const {
  return data_bytes + gather.size() * sizeof(int32_t) +
         TableBytes(tables.scales.size(), tables.panel_starts.size());
}

void PackedMatrix::AddRow(int output, float* sums) const {
  SPILLWAY_CHECK(field_bits == 0 && output >= 0 && output < outputs());
  if (packing == Packing::kBlockPanels) {
    BlockRow row(plan.encoding, inputs());
    std::vector<float> weights(inputs());
    ReadBlockPanelRow(*this, output, row);
    DecodeBlockRow(plan.encoding, row, weights);
    for (int k = 0; k < inputs(); ++k) sums[k] += weights[k];
    return;
  }
  if (packing == Packing::kTiles) {
    const Codebook& codebook = CodebookOf(tiled.encoding.block.encoding.codes);
    const uint32_t* grids = GridEntries().data();
    for (int k = 0; k < inputs(); ++k) {
      sums[k] += BlockTiledWeight(tiled, tiled.strips, codebook, grids, output, k);
    }
    return;
  }
  const auto* value = reinterpret_cast<const uint16_t*>(panel(output / width)) + output % width;
  for (int k = 0; k < inputs(); ++k, value += width) {
    sums[k] += packing == Packing::kHalf ? HalfToFloat(*value) : BFloatToFloat(*value);
  }
}

absl::StatusOr<std::unique_ptr<PackedMatrix>> PackMatrix(const Matrix& matrix,
                                                         const UploadOptions& options,
                                                         int panel_width, ByteDots byte_dots) {
  auto packed = std::make_unique<PackedMatrix>(OutputsOf(matrix), InputsOf(matrix), panel_width);
  LayOut(matrix, byte_dots, *packed);
  SPILLWAY_RETURN_IF_ERROR(AllocateData(*packed));
  if (const auto* dense = std::get_if<DenseMatrix>(&matrix)) {
    PackDense(*dense, *packed);
  } else if (const auto* blocks = std::get_if<BlockMatrix>(&matrix)) {
    PackBlocks(*blocks, *packed);
  } else {
    PackQuantized(matrix, options, byte_dots != ByteDots::kUnused, *packed);
  }
  return packed;
}

size_t CpuMatrixBytes(const Matrix& shape, std::optional<InstructionSet> instruction_set) {
  const KernelSet* chosen = instruction_set ? KernelsFor(*instruction_set) : nullptr;
  PackedMatrix packed(OutputsOf(shape), InputsOf(shape),
                      (chosen != nullptr ? *chosen : BestKernels()).panel_width);
  LayOut(shape, ByteDots::kUnused, packed);
  if (packed.packing != Packing::kTableGroups) return packed.data_bytes;
  return packed.data_bytes +
         TableBytes(TableEntries(std::get<QuantizedMatrix>(shape), packed), packed.panels);
}

}  // namespace spillway
