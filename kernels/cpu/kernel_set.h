#pragma once

// The interface between code for any processor, which plans work and shares it among threads, and
// the kernels in simd/, which are compiled once for each instruction set.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <type_traits>

#include "kernels/api/ops.h"
#include "kernels/cpu/delta_task.h"
#include "kernels/cpu/experts/tiled_matmul.h"
#include "kernels/cpu/matmul/packed_matrix.h"

namespace spillway {

// A matmul's inputs are rewritten into its workspace as [tile][block][row of the tile], so that a
// kernel reads them in one stream. Only the last tile may have fewer rows.
using FloatBlock = std::array<float, kBlockInputs>;

template <int kInputBits>
struct RoundedBlock {
  using Value = std::conditional_t<kInputBits == 8, int8_t, int16_t>;

  std::array<Value, kBlockInputs> values;
  float scale;
  float group_sum;  // of the inputs, from the start of the weights' group to here
};

// An input that is kept out of an 8-bit block, where it would cost the others their precision.
// After all blocks, the workspace has a list of OutlierSlots for each row.
struct Outlier {
  uint32_t codes_at;  // of its block, in bytes into a panel; 0 ends the list
  uint32_t scales_at;
  int16_t row;
  int16_t shift;
  float value;
};

inline int OutlierSlots(const PackedMatrix& matrix) { return matrix.blocks + 1; }

struct Interval {
  int begin = 0;
  int end = 0;
};

struct MatMulKernels {
  int tile_rows;
  void (*prepare_row)(const MatMulOp& op, int row);
  // `rows` starts at a tile.
  void (*multiply)(const MatMulOp& op, Interval rows, Interval panels);
};

// For Packing::kBlockPanels. A band has up to kMaxBandRows rows.
struct BlockPanelKernels {
  ByteDots byte_dots;
  int tile_rows;
  void (*prepare_row)(const MatMulOp& op, Interval band, int row);
  void (*multiply)(const MatMulOp& op, Interval band, Interval panels);
};

// Intel's matrix unit takes rows in groups, and pays for dequantizing from kMinAmxRows on.
inline constexpr int kAmxGroupRows = 32;
inline constexpr int kMinAmxRows = 32;
inline constexpr int kMaxAmxBandRows = 256;

// A row's inputs in bfloat16, and its share of what the last tile may read past the last row.
inline size_t AmxRowBytes(const PackedMatrix& matrix) {
  return (matrix.blocks + 1) * sizeof(uint16_t) * kBlockInputs;
}

struct TileKernels {
  // `source` is a whole row in float16 or float32, which the matrix may gather.
  void (*prepare_row)(const TiledMatMul& matmul, int row, const void* source, DType dtype);
  void (*multiply)(const TiledMatMul& matmul, Interval tiles);
};

inline constexpr int kKeysPerBlock = 32;
inline constexpr int kMaxLanes = 16;

// Attention's buffers hold head channels padded to this.
constexpr int PaddedHeadDim(const HeadShape& shape) { return RoundUp(shape.head_dim, kMaxLanes); }

// A partial result is one query's attention over some of its keys: PaddedHeadDim weighted sums of
// values, then the highest score, then the total weight, relative to that score.
constexpr size_t PartialFloats(const HeadShape& shape) { return PaddedHeadDim(shape) + kMaxLanes; }

struct AttentionTask {
  const AttentionOp& op;
  const SequenceRows& sequence;
  int kv_head;
  float* scratch;  // AttentionScratchFloats, for this thread alone
};

// Room for a block of the KV cache, and then a tile's queries and sums, or one row's queries and
// weights.
constexpr size_t AttentionScratchFloats(const HeadShape& shape) {
  const size_t padded = PaddedHeadDim(shape);
  const size_t one_row = (padded + kKeysPerBlock) * (shape.heads / shape.kv_heads);
  return kKeysPerBlock * padded + std::max(padded * 4 * kMaxLanes, one_row);
}

inline constexpr int kDeltaTileRows = 32;

constexpr size_t PaddedToPanels(int count) { return RoundUp(count, 2 * kMaxLanes); }

// One head's q, k and v.
constexpr size_t DeltaRowFloats(const DeltaShape& shape) {
  return 2 * PaddedToPanels(shape.key_dim) + PaddedToPanels(shape.value_dim);
}

// A tile of rows, and then a panel of the matrix.
constexpr size_t DeltaScratchFloats(const DeltaShape& shape) {
  return kDeltaTileRows * DeltaRowFloats(shape) + shape.key_dim * PaddedToPanels(1);
}

struct LogitScan {
  float highest;  // ignoring NaN
  bool finite;
};

struct Tally {
  int count = 0;
  double sum = 0;
};

struct KernelSet {
  [[nodiscard]] const TileKernels& For(const TiledMatrix& matrix) const {
    return matrix.encoding.is_block() ? block_tiles : tiles;
  }

  const char* name;
  int panel_width;  // two vectors; also the queries in a tile of attention

  // For Packing::kBlockGroups, by the bits of a field and of an input.
  MatMulKernels matmul_4_by_8;
  MatMulKernels matmul_4_by_16;
  MatMulKernels matmul_8_by_16;
  MatMulKernels folded_by_8;
  MatMulKernels folded_by_16;
  MatMulKernels float_matmul;
  BlockPanelKernels block_panels;
  MatMulKernels amx_panels = {};  // for many rows of the panels that take 8-bit inputs; optional
  // Applies the op's bias and epilogue to one row's sums, which lack the matrix's unit.
  void (*finish_row)(const MatMulOp& op, int row, const float* sums);

  void (*norm_row)(const NormOp& op, int row);
  void (*gate_row)(const GateOp& op, int row);
  void (*rope_row)(const RopeKvOp& op, int row);

  TileKernels tiles;
  TileKernels block_tiles;  // for up to kMaxBandRows rows
  void (*combine_row)(const CombineOp& op, int row);

  // A kv head's queries are numbered [row of the sequence][query head that reads it].
  void (*attend_tile)(const AttentionTask& task, int first_query);
  // For a sequence with one row: writes a partial for each query head, and combines `count` such
  // lists into the output.
  void (*attend_keys)(const AttentionTask& task, Interval keys, float* partials);
  void (*merge_partials)(const AttentionTask& task, const float* partials, int count);
  void (*apply_gates_row)(const ApplyGatesOp& op, int row);

  // `scratch` is DeltaScratchFloats, for this thread alone.
  void (*advance_delta_head)(const DeltaTask& task, int head, float* scratch);

  LogitScan (*scan)(std::span<const float> values);
  // The first index from `start` on whose value is at least `threshold`, or the size.
  int (*find_at_least)(std::span<const float> values, int start, float threshold);
  // Writes exp((value - highest) * factor). `weights` may be `values`.
  void (*exponentiate)(std::span<const float> values, float highest, float factor, float* weights);
  // Counts and sums the values that are at least `threshold`, which is positive.
  Tally (*tally)(std::span<const float> values, float threshold);
};

// clang-format off
namespace portable { extern const KernelSet kKernels; }
namespace avx2 { extern const KernelSet kKernels; }
namespace avx_vnni { extern const KernelSet kKernels; }
namespace avx512_vnni { extern const KernelSet kKernels, kAmxKernels; }
// clang-format on

}  // namespace spillway
