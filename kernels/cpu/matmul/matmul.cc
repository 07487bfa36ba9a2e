#include <algorithm>
#include <atomic>
#include <cstring>

#include "kernels/cpu/cpu_ops.h"
#include "kernels/cpu/matmul/task_scheduling.h"

namespace spillway {
namespace {

// Input rows are processed in bands, each of which stays in a core's L2 cache while the weights
// stream past it.
constexpr size_t kBandBytes = 256 * kKiB;
constexpr int kMinTilesInBand = 8;

// Below this many bytes of weights, times tiles, a task costs more to hand over than to do.
constexpr size_t kMinTaskBytes = 32 * kKiB;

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

// The work of a matmul as a grid. A column is one panel or tile of the weights, and it is
// multiplied by each band of input rows.
struct MatMulGrid {
  const std::byte* weights;
  size_t column_bytes;
  int columns;
  int bands;
  int reads_in_band;  // of a column
};

// Prepares every row and multiplies in one round of the pool. Threads that have no row to prepare
// prefetch their weights meanwhile, so the memory bus never idles.
void PrepareAndMultiply(ThreadPool& pool, const MatMulOp& op, const MatMulGrid& grid,
                        absl::FunctionRef<void(int row)> prepare,
                        absl::FunctionRef<void(int band, Interval columns)> multiply) {
  const ShrinkingTasks rows(op.rows, 1, pool.threads());
  const size_t column_work = grid.column_bytes * grid.reads_in_band;
  const ShrinkingTasks cells(grid.bands * grid.columns,
                             static_cast<int>(CeilDiv(kMinTaskBytes, column_work)), pool.threads());
  if (op.rows == 1 && cells.count() == 1) {
    prepare(0);
    return multiply(0, {0, grid.columns});
  }
  struct alignas(64) {
    std::atomic<int> tasks = 0;
  } prepared;
  pool.Run(rows.count() + cells.count(), [&](int task, int /*thread*/) {
    if (task < rows.count()) {
      for (auto [row, end] = rows[task]; row < end; ++row) prepare(row);
      ++prepared.tasks;
      return;
    }
    for (auto [cell, end] = cells[task - rows.count()]; cell < end;) {
      const int first = cell % grid.columns;
      const int count = std::min(end - cell, grid.columns - first);
      PrefetchWhileWaiting({grid.weights + first * grid.column_bytes, count * grid.column_bytes},
                           [&] { return prepared.tasks == rows.count(); });
      multiply(cell / grid.columns, {first, first + count});
      cell += count;
    }
  });
}

// The bands are of equal size, and have up to `max_tiles` of the kernel's tiles.
void MultiplyInBands(const MatMulKernels& kernel, ThreadPool& pool, const MatMulOp& op,
                     int max_tiles) {
  const auto& matrix = static_cast<const PackedMatrix&>(*op.matrix);
  const int tiles = CeilDiv(op.rows, kernel.tile_rows);
  const int band_tiles = CeilDiv(tiles, CeilDiv(tiles, max_tiles));
  const int band_rows = band_tiles * kernel.tile_rows;
  const MatMulGrid grid = {matrix.panel(0), matrix.panel_bytes, matrix.panels,
                           CeilDiv(op.rows, band_rows), band_tiles};
  const auto prepare = [&](int row) { kernel.prepare_row(op, row); };
  PrepareAndMultiply(pool, op, grid, prepare, [&](int band, Interval panels) {
    kernel.multiply(op, {band * band_rows, std::min(op.rows, (band + 1) * band_rows)}, panels);
  });
}

// Bands of equal size. Each unpacks the weights anew, so it may outgrow the cache to be worth that.
int BlockBandRows(const KernelSet& kernels, int rows, size_t row_bytes) {
  constexpr size_t kMinRows = kMaxBandRows / 3;
  const int tile_rows = kernels.block_panels.tile_rows;
  const auto fitting = std::clamp<size_t>(kBandBytes / row_bytes, kMinRows, kMaxBandRows);
  const int tiles = CeilDiv(rows, tile_rows);
  return CeilDiv(tiles, CeilDiv(tiles, static_cast<int>(fitting) / tile_rows)) * tile_rows;
}

void RunBlockMatMul(const KernelSet& kernels, ThreadPool& pool, const MatMulOp& op) {
  const auto& matrix = static_cast<const PackedMatrix&>(*op.matrix);
  const BlockPanelKernels& kernel = kernels.block_panels;
  const int band_rows = BlockBandRows(kernels, op.rows, matrix.RoundedRowBytes());
  const auto rows_of = [&](int band) {
    return Interval{band * band_rows, std::min(op.rows, (band + 1) * band_rows)};
  };
  const MatMulGrid grid = {matrix.panel(0), matrix.panel_bytes, matrix.panels,
                           CeilDiv(op.rows, band_rows), band_rows / kernel.tile_rows};
  PrepareAndMultiply(
      pool, op, grid, [&](int row) { kernel.prepare_row(op, rows_of(row / band_rows), row); },
      [&](int band, Interval panels) { kernel.multiply(op, rows_of(band), panels); });
}

// These are the matrices that are large enough for their inputs to be rounded coarsely.
bool SuitsAmx(const PackedMatrix& matrix) {
  return matrix.packing == Packing::kBlockPanels && matrix.plan.input_bits == 8;
}

void RunAmxMatMul(const MatMulKernels& kernel, ThreadPool& pool, const MatMulOp& op) {
  // Processors with AMX have 2 MiB of L2 cache in each core.
  constexpr size_t kAmxBandBytes = 1280 * kKiB;
  const auto& matrix = static_cast<const PackedMatrix&>(*op.matrix);
  const auto fitting = static_cast<int>(kAmxBandBytes / (kAmxGroupRows * AmxRowBytes(matrix)));
  MultiplyInBands(kernel, pool, op, std::clamp(fitting, 2, kMaxAmxBandRows / kAmxGroupRows));
}

// The workspace has each band's prepared rows, then the sums of all rows.
void RunTiledMatMul(const KernelSet& kernels, ThreadPool& pool, const MatMulOp& op) {
  const auto& matrix = static_cast<const PackedMatrix&>(*op.matrix);
  const TiledMatrix& tiled = matrix.tiled;
  const size_t row_bytes = PreparedRowBytes(tiled);
  const int band_rows = tiled.encoding.is_block()
                            ? BlockBandRows(kernels, op.rows, row_bytes)
                            : RoundUp(static_cast<int>(kBandBytes / row_bytes) + 1, kMaxLanes / 2);
  auto* prepared = static_cast<std::byte*>(op.workspace);
  const auto sums = [&](size_t row) {
    return reinterpret_cast<float*>(prepared + op.rows * row_bytes) + row * tiled.outputs;
  };
  const auto matmul = [&](int band) {
    const int row = band * band_rows;
    return TiledMatMul{.matrix = tiled,
                       .strips = tiled.strips,
                       .rows = std::min(band_rows, op.rows - row),
                       .prepared = prepared + row * row_bytes,
                       .output = sums(row)};
  };
  const auto prepare = [&](int row) {
    const float* input =
        static_cast<const float*>(op.input.data) + ptrdiff_t{row} * op.input.stride;
    kernels.For(tiled).prepare_row(matmul(row / band_rows), row % band_rows, input, DType::kF32);
  };
  const MatMulGrid grid = {tiled.strips, tiled.tile_bytes(), tiled.tiles(),
                           CeilDiv(op.rows, band_rows), std::min(op.rows, band_rows)};
  PrepareAndMultiply(pool, op, grid, prepare, [&](int band, Interval tiles) {
    kernels.For(tiled).multiply(matmul(band), tiles);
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
  if (SuitsAmx(matrix)) return std::max(matrix.RoundedRowBytes(), AmxRowBytes(matrix));
  if (matrix.packing == Packing::kBlockPanels) return matrix.RoundedRowBytes();
  if (matrix.packing != Packing::kBlockGroups) return matrix.blocks * sizeof(FloatBlock);
  if (matrix.input_bits == 16) return matrix.blocks * sizeof(RoundedBlock<16>);
  return matrix.blocks * sizeof(RoundedBlock<8>) + OutlierSlots(matrix) * sizeof(Outlier);
}

void RunMatMul(const KernelSet& kernels, ThreadPool& pool, const MatMulOp& op) {
  SPILLWAY_CHECK(op.input.dtype == DType::kF32);
  if (op.rows == 0) return;
  const auto& matrix = static_cast<const PackedMatrix&>(*op.matrix);
  if (matrix.packing == Packing::kTiles) return RunTiledMatMul(kernels, pool, op);
  if (kernels.amx_panels.multiply != nullptr && op.rows >= kMinAmxRows && SuitsAmx(matrix)) {
    return RunAmxMatMul(kernels.amx_panels, pool, op);
  }
  if (matrix.packing == Packing::kBlockPanels) return RunBlockMatMul(kernels, pool, op);
  const MatMulKernels& kernel = MatMulFor(kernels, matrix);
  const auto fitting = static_cast<int>(kBandBytes / (kernel.tile_rows * PreparedRowBytes(matrix)));
  MultiplyInBands(kernel, pool, op, std::max(fitting, kMinTilesInBand));
}

}  // namespace spillway
