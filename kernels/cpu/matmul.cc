#include "kernels/cpu/matmul.h"

#include <algorithm>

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
  if (matrix.input_bits == 8) return kernels.matmul_4_by_8;
  return matrix.field_bits == 4 ? kernels.matmul_4_by_16 : kernels.matmul_8_by_16;
}

}  // namespace

size_t PreparedRowBytes(const PackedMatrix& matrix) {
  if (matrix.packing != Packing::kBlockGroups) return matrix.blocks * sizeof(FloatBlock);
  if (matrix.input_bits == 16) return matrix.blocks * sizeof(RoundedBlock<16>);
  return matrix.blocks * sizeof(RoundedBlock<8>) + OutlierSlots(matrix) * sizeof(Outlier);
}

void RunMatMul(const KernelSet& kernels, ThreadPool& pool, const MatMulOp& op) {
  SPILLWAY_CHECK(op.input.dtype == DType::kF32);
  if (op.rows == 0) return;
  const auto& matrix = static_cast<const PackedMatrix&>(*op.matrix);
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
