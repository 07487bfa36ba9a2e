#include "kernels/cpu/matmul.h"

#include <algorithm>
#include <cstring>

namespace spillway {
namespace {

// A band of rows stays in a core's own cache while the weights stream past it.
constexpr size_t kBandBytes = 256 * kKiB;
constexpr int kLeastTilesInBand = 8;

// Below this many bytes of weights, times tiles, a task costs more to hand over than to do.
constexpr size_t kLeastTaskBytes = 32 * kKiB;
// Enough for a slow core not to hold up the rest, and few enough for long streams.
constexpr int kTasksPerThread = 6;

const MatMulKernels& MatMulFor(const KernelSet& kernels, const PackedMatrix& matrix) {
  if (matrix.packing != Packing::kBlockGroups) return kernels.float_matmul;
  if (matrix.folded()) return matrix.input_bits == 8 ? kernels.folded_by_8 : kernels.folded_by_16;
  if (matrix.input_bits == 8) return kernels.matmul_4_by_8;
  return matrix.field_bits == 4 ? kernels.matmul_4_by_16 : kernels.matmul_8_by_16;
}

// Closes the gaps that a group of zeros leaves in one row's sums.
void DropPaddingGroup(const PackedMatrix& matrix, float* sums) {
  if (matrix.tiled.outputs == matrix.outputs()) return;
  const int members = matrix.tiled.encoding.output_group;
  const size_t groups = matrix.outputs() / members;
  for (int member = 1; member < members; ++member) {
    std::memmove(sums + member * groups, sums + member * (groups + 1), groups * sizeof(float));
  }
}

// The workspace has each band's prepared rows, then the sums of all rows.
void RunTiledMatMul(const KernelSet& kernels, ThreadPool& pool, const MatMulOp& op) {
  const auto& matrix = static_cast<const PackedMatrix&>(*op.matrix);
  const TiledMatrix& tiled = matrix.tiled;
  const size_t row_bytes = PreparedRowBytes(tiled);
  const int band_rows = RoundUp(static_cast<int>(kBandBytes / row_bytes) + 1, kMostLanes / 2);
  auto* prepared = static_cast<std::byte*>(op.workspace);
  const auto sums = [&](size_t row) {
    return reinterpret_cast<float*>(prepared + op.rows * row_bytes) + row * tiled.outputs;
  };
  const auto product = [&](int band) {
    const int row = band * band_rows;
    return TiledProduct{.matrix = tiled,
                        .strips = tiled.strips,
                        .rows = std::min(band_rows, op.rows - row),
                        .prepared = prepared + row * row_bytes,
                        .output = sums(row)};
  };
  pool.ForEachRow(op.rows, tiled.inputs, [&](int row) {
    const float* input =
        static_cast<const float*>(op.input.data) + ptrdiff_t{row} * op.input.stride;
    kernels.prepare_tile_row(product(row / band_rows), row % band_rows, input, DType::kF32);
  });
  const size_t tile_work = tiled.offset(1, 0) * std::min(op.rows, band_rows);
  const int task_tiles = std::max(static_cast<int>(CeilDiv(kLeastTaskBytes, tile_work)),
                                  tiled.tiles() / (kTasksPerThread * pool.threads()));
  const int band_tasks = CeilDiv(tiled.tiles(), task_tiles);
  pool.Run(CeilDiv(op.rows, band_rows) * band_tasks, [&](int task, int /*thread*/) {
    const int tile = task % band_tasks * task_tiles;
    kernels.multiply_tiled(product(task / band_tasks),
                           {tile, std::min(tiled.tiles(), tile + task_tiles)});
  });
  pool.ForEachRow(op.rows, tiled.outputs, [&](int row) {
    DropPaddingGroup(matrix, sums(row));
    kernels.finish_row(op, row, sums(row));
  });
}

}  // namespace

size_t PreparedRowBytes(const PackedMatrix& matrix) {
  if (matrix.packing == Packing::kTiles) {
    return PreparedRowBytes(matrix.tiled) + matrix.tiled.outputs * sizeof(float);
  }
  if (matrix.packing != Packing::kBlockGroups) return matrix.blocks * sizeof(FloatBlock);
  if (matrix.input_bits == 16) return matrix.blocks * sizeof(RoundedBlock<16>);
  return matrix.blocks * sizeof(RoundedBlock<8>) + OutlierSlots(matrix) * sizeof(Outlier);
}

void RunMatMul(const KernelSet& kernels, ThreadPool& pool, const MatMulOp& op) {
  SPILLWAY_CHECK(op.input.dtype == DType::kF32);
  if (op.rows == 0) return;
  const auto& matrix = static_cast<const PackedMatrix&>(*op.matrix);
  if (matrix.packing == Packing::kTiles) return RunTiledMatMul(kernels, pool, op);
  const MatMulKernels& kernel = MatMulFor(kernels, matrix);
  pool.ForEachRow(op.rows, matrix.inputs(), [&](int row) { kernel.prepare_row(op, row); });

  const int tiles = CeilDiv(op.rows, kernel.tile_rows);
  const auto fitting = static_cast<int>(kBandBytes / (kernel.tile_rows * PreparedRowBytes(matrix)));
  const int band_tiles = CeilDiv(tiles, CeilDiv(tiles, std::max(fitting, kLeastTilesInBand)));
  const int band_rows = band_tiles * kernel.tile_rows;
  const auto least_panels =
      static_cast<int>(CeilDiv(kLeastTaskBytes, matrix.panel_bytes * band_tiles));
  const int task_panels =
      std::max(least_panels, matrix.panels / (kTasksPerThread * pool.threads()));
  const int band_tasks = CeilDiv(matrix.panels, task_panels);
  pool.Run(CeilDiv(op.rows, band_rows) * band_tasks, [&](int task, int /*thread*/) {
    const int row = task / band_tasks * band_rows;
    const int panel = task % band_tasks * task_panels;
    kernel.multiply(op, {row, std::min(op.rows, row + band_rows)},
                    {panel, std::min(matrix.panels, panel + task_panels)});
  });
}

}  // namespace spillway
