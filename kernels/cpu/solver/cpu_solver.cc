#include "kernels/cpu/solver/cpu_solver.h"

#include <algorithm>
#include <vector>

#include "kernels/cpu/processor.h"
#include "kernels/cpu/solver/solver_kernels.h"
#include "kernels/reference/reference_solver.h"

namespace spillway {
namespace {

const SolverKernels& SolverKernelsFor([[maybe_unused]] std::optional<InstructionSet> asked) {
#if defined(__x86_64__)
  // Unlike the other kernels, these also use the AVX-512 of a processor without VNNI.
  if (asked.value_or(InstructionSet::kAvx512Vnni) >= InstructionSet::kAvx512Vnni && HasAvx512()) {
    return avx512::kSolverKernels;
  }
  if (asked != InstructionSet::kPortable && KernelsFor(InstructionSet::kAvx2) != nullptr) {
    return avx2::kSolverKernels;
  }
#endif
  return portable::kSolverKernels;
}

Interval NthInterval(int index, int length, int limit) {
  return {index * length, std::min(limit, (index + 1) * length)};
}

class CpuSolver final : public Solver {
 public:
  CpuSolver(const SolverKernels& kernels, ThreadPool& pool)
      : kernels_(kernels), pool_(pool), operands_(pool.threads()) {}

  void Run(const GemmOp& op) override {
    const int rows = op.Block(0).rows;
    const int large_tiles =
        op.blocks() * CeilDiv(rows, kMaxTileSide) * CeilDiv(op.columns, kMaxTileSide);
    const int side = large_tiles >= 4 * pool_.threads() ? kMaxTileSide : kMinTileSide;
    const int down = CeilDiv(rows, side);
    const int across = CeilDiv(op.columns, side);
    pool_.Run(op.blocks() * down * across, [&](int task, int thread) {
      const GemmOp block = op.Block(task / across / down);
      const Interval tile_rows = NthInterval(task / across % down, side, block.rows);
      const Interval tile_columns = NthInterval(task % across, side, block.columns);
      if (tile_rows.begin >= (op.lower_triangle ? tile_columns.begin : 0) &&
          tile_rows.begin < tile_rows.end) {
        if (!operands_[thread]) operands_[thread] = std::make_unique<TileOperands>();
        kernels_.multiply(block, tile_rows, tile_columns, *operands_[thread]);
      }
    });
  }

  void Run(const MagnitudesOp& op) override {
    pool_.Run(CeilDiv(op.width, kMaxTileSide), [&](int task, int /*thread*/) {
      kernels_.add_magnitudes(op, NthInterval(task, kMaxTileSide, op.width));
    });
  }

  // Too little work to be worth a faster version.
  void Run(const FactorBlockOp& op) override { reference::ScalarSolver().Run(op); }

  void Run(const ElementOp& op) override {
    std::visit([&](const auto& held) { RunInSquares(held); }, op);
  }

  void Run(const ColumnOp& op) override {
    const Extent extent = std::visit([](const auto& held) { return held.extent(); }, op);
    const int width = extent.rows >= 4 * pool_.threads() ? 8 * kColumnMultiple : kColumnMultiple;
    const int across = CeilDiv(extent.columns, width);
    pool_.Run(extent.rows * across, [&](int task, int /*thread*/) {
      kernels_.apply(op, task / across, NthInterval(task % across, width, extent.columns));
    });
  }

 private:
  // Square tiles keep a transposed source in the cache.
  template <typename Op>
  void RunInSquares(const Op& op) {
    constexpr int kSide = 64;
    const int across = CeilDiv(op.extent.columns, kSide);
    pool_.Run(CeilDiv(op.extent.rows, kSide) * across, [&](int task, int /*thread*/) {
      const Op copy = op;
      const Interval rows = NthInterval(task / across, kSide, op.extent.rows);
      const Interval columns = NthInterval(task % across, kSide, op.extent.columns);
      for (int row = rows.begin; row < rows.end; ++row) {
        for (int column = columns.begin; column < columns.end; ++column) copy.Apply(row, column);
      }
    });
  }

  const SolverKernels& kernels_;
  ThreadPool& pool_;
  std::vector<std::unique_ptr<TileOperands>> operands_;  // by thread, once it needs them
};

}  // namespace

std::unique_ptr<Solver> MakeCpuSolver(std::optional<InstructionSet> instruction_set,
                                      ThreadPool& pool) {
  return std::make_unique<CpuSolver>(SolverKernelsFor(instruction_set), pool);
}

}  // namespace spillway
