#include "kernels/cuda/solver/cuda_solver.h"

#include <algorithm>

#include "kernels/cuda/solver/kernels.h"

namespace spillway::cuda {
namespace {

// Fewer rows than this are not worth a call of their own to cuBLAS.
constexpr int kLeastRowsInACall = 1024;

class CudaSolver final : public Solver {
 public:
  CudaSolver(const LaunchContext& context, Queue& queue, const Cublas* cublas)
      : context_(context), queue_(queue), cublas_(cublas) {
    queue_.Note(PreloadSolverProduct(Context()));
    queue_.Note(PreloadSolverOps(Context()));
  }

  void Run(const GemmOp& op) override {
    if (cublas_ == nullptr || (op.blocks() > 1 && op.block_size < kLeastRowsInACall)) {
      queue_.Note(RunSolverProduct(Context(), op));
    } else if (op.lower_triangle) {
      MultiplyInStrips(op);
    } else {
      for (int block = 0; block < op.blocks(); ++block) MultiplyWhole(op.Block(block));
    }
  }

  void Run(const MagnitudesOp& op) override { queue_.Note(RunMagnitudes(Context(), op)); }
  void Run(const FactorBlockOp& op) override { queue_.Note(RunFactorBlock(Context(), op)); }
  void Run(const ElementOp& op) override { queue_.Note(RunElementOp(Context(), op)); }
  void Run(const ColumnOp& op) override { queue_.Note(RunColumnOp(Context(), op)); }

 private:
  const LaunchContext& Context() {
    queue_.SelectCard();
    return context_;
  }

  // cuBLAS has no triangular product of 16-bit inputs. Strips that end at the diagonal come close.
  void MultiplyInStrips(const GemmOp& op) {
    for (int first = 0; first < op.rows; first += kLeastRowsInACall) {
      GemmOp strip = op;
      strip.lower_triangle = false;
      strip.rows = std::min(kLeastRowsInACall, op.rows - first);
      strip.columns = first + strip.rows;
      strip.left = GemmOp::From(op.left, 0, first);
      strip.result = op.result.From(first);
      MultiplyWhole(strip);
    }
  }

  // cuBLAS may refuse operands for their alignment.
  void MultiplyWhole(const GemmOp& op) {
    const LaunchContext& context = Context();
    if (!cublas_->Run(op)) queue_.Note(RunSolverProduct(context, op));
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
