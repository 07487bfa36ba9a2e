#include "kernels/cuda/solver/cuda_solver.h"

#include <algorithm>

#include "kernels/cuda/solver/kernels.h"

namespace spillway::cuda {
namespace {

// Fewer rows than this are not worth a call of their own to cuBLAS.
constexpr int kMinRowsInACall = 1024;

class CudaSolver final : public Solver {
 public:
  CudaSolver(const LaunchContext& context, Queue& queue, const Cublas* cublas)
      : context_(context), queue_(queue), cublas_(cublas) {
    queue_.KeepError(PreloadSolverGemm(Context()));
    queue_.KeepError(PreloadSolverOps(Context()));
  }

  void Run(const GemmOp& op) override {
    if (cublas_ == nullptr || (op.blocks() > 1 && op.block_size < kMinRowsInACall)) {
      queue_.KeepError(RunSolverGemm(Context(), op));
    } else if (op.lower_triangle) {
      MultiplyInBands(op);
    } else {
      for (int block = 0; block < op.blocks(); ++block) MultiplyWhole(op.Block(block));
    }
  }

  void Run(const MagnitudesOp& op) override { queue_.KeepError(RunMagnitudes(Context(), op)); }
  void Run(const FactorBlockOp& op) override { queue_.KeepError(RunFactorBlock(Context(), op)); }
  void Run(const ElementOp& op) override { queue_.KeepError(RunElementOp(Context(), op)); }
  void Run(const ColumnOp& op) override { queue_.KeepError(RunColumnOp(Context(), op)); }

 private:
  const LaunchContext& Context() {
    queue_.SelectCard();
    return context_;
  }

  // cuBLAS has no triangular update (syrk) for 16-bit inputs. Bands of rows that end at the
  // diagonal waste little.
  void MultiplyInBands(const GemmOp& op) {
    for (int first = 0; first < op.rows; first += kMinRowsInACall) {
      GemmOp band = op;
      band.lower_triangle = false;
      band.rows = std::min(kMinRowsInACall, op.rows - first);
      band.columns = first + band.rows;
      band.left = GemmOp::From(op.left, 0, first);
      band.result = op.result.From(first);
      MultiplyWhole(band);
    }
  }

  // cuBLAS may refuse operands for their alignment.
  void MultiplyWhole(const GemmOp& op) {
    const LaunchContext& context = Context();
    if (!cublas_->Run(op)) queue_.KeepError(RunSolverGemm(context, op));
  }

  LaunchContext context_;
  Queue& queue_;
  const Cublas* cublas_;
};

}  // namespace

std::unique_ptr<Solver> MakeCudaSolver(const LaunchContext& context, Queue& queue,
                                       const Cublas* cublas) {
  return std::make_unique<CudaSolver>(context, queue, cublas);
}

}  // namespace spillway::cuda
