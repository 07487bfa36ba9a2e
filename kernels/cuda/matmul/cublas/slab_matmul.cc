#include <algorithm>

#include "kernels/cuda/matmul/hopper/sm90_matmul.h"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/matmul.h"

namespace spillway::cuda {
namespace {

// Below this, dequantizing the weights into memory costs more than cuBLAS saves.
constexpr int kMinSlabRows = 320;
constexpr int kMinHopperSlabRows = 1024;
// Wide enough to fill the card, while bounding the workspace.
constexpr int kMaxSlabOutputs = 8192;

int SlabOutputs(const TiledMatrix& matrix) {
  return RoundUp(CeilDiv(matrix.outputs, CeilDiv(matrix.outputs, kMaxSlabOutputs)), 256);
}

size_t DequantizedBytes(const TiledMatrix& matrix) {
  return RoundUp(size_t{2} * SlabOutputs(matrix) * matrix.inputs, 256);
}

bool NeedsEpilogue(const MatMulOp& op) {
  return op.bias != nullptr || op.epilogue == Epilogue::kGate ||
         op.activation != Activation::kNone || op.output.dtype != DType::kF32;
}

}  // namespace

bool SlabsPayOff(const LaunchContext& context, const TiledMatrix& matrix, int rows) {
  return rows >= (HasSm90Kernels(context, matrix) ? kMinHopperSlabRows : kMinSlabRows) &&
         matrix.gather == nullptr;
}

size_t SlabWorkspace(const TiledMatrix& matrix, int rows) {
  return DequantizedBytes(matrix) + sizeof(float) * rows * SlabOutputs(matrix);
}

cudaError_t RunSlabMatMul(const LaunchContext& context, const Cublas& cublas,
                          const TiledMatrix& matrix, const MatMulOp& op) {
  const int width = SlabOutputs(matrix);
  const bool staged = NeedsEpilogue(op) || matrix.encoding.output_group != 0;
  // The Hopper kernel needs no second pass over the sums, and is nearly as fast unless a scale set
  // must be loaded at every step.
  const bool loads_many_sets =
      !matrix.encoding.is_block() && matrix.encoding.set_inputs == kStepInputs;
  if (staged && HasSm90Kernels(context, matrix) && !loads_many_sets) return cudaErrorNotSupported;
  auto* staged_sums =
      reinterpret_cast<float*>(static_cast<std::byte*>(op.workspace) + DequantizedBytes(matrix));
  for (int first = 0; first < matrix.outputs; first += width) {
    const Slab slab = {first, std::min(width, matrix.outputs - first)};
    if (const cudaError_t error = DequantizeSlab(context, matrix, slab, op.workspace)) return error;
    const bool multiplied = cublas.Multiply({
        .rows = op.rows,
        .outputs = slab.outputs,
        .inputs = matrix.inputs,
        .dtype = matrix.dtype,
        .weights = op.workspace,
        .input = op.input.data,
        .sums = staged ? staged_sums : static_cast<float*>(op.output.data) + first,
        .sums_stride = staged ? width : op.output.stride,
        .accumulate = !staged && op.epilogue == Epilogue::kAccumulate,
    });
    if (!multiplied) return first == 0 ? cudaErrorNotSupported : cudaErrorLaunchFailure;
    if (!staged) continue;
    if (const cudaError_t error = FinishSlab(context, op, matrix, slab, staged_sums, width))
      return error;
  }
  return cudaSuccess;
}

}  // namespace spillway::cuda
