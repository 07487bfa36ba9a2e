// The tiled matmul for sm80. Weights are the 16-row operand of the tensor cores and tokens the
// 8-column one, so a small batch wastes little. Both stream through a ring of stages, by
// asynchronous copies. On Hopper it trails that card's own kernel from 16 to 64 rows, because each
// tensor-core instruction holds up the dequantizing around it and split sums meet in global memory.

#include "kernels/cuda/matmul/tiled/strip_mma.cuh"
#include "kernels/cuda/matmul/tiled/tiled_kernel.cuh"

namespace spillway::cuda {
namespace {

template <typename Format, int kRowTiles>
class RingMultiplier {
 public:
  static constexpr int kMaxThreads = kRowTiles < 8 ? kMaxTiledThreads : kMaxTiledThreads / 2;
  static constexpr int kBlocksPerMultiprocessor = kRowTiles < 8 ? 2 : 3;

  __device__ RingMultiplier(const TiledMatMul& matmul, const BlockWork& work, std::byte* ring)
      : matmul_(matmul), work_(work), ring_(ring) {}

  __device__ void PrefetchWeights() const {
    for (int i = 0; i < matmul_.tiling.stages - 1; ++i)
      FetchWeights(work_.first_step + i, ring_ + i * matmul_.stage_bytes);
    Format::Prepare(matmul_);
  }

  __device__ void Multiply(const uint16_t* const* input_rows) const {
    const int ahead = matmul_.tiling.stages - 1;
    for (int i = 0; i < ahead; ++i) {
      FetchInputs(input_rows, work_.first_step + i, ring_ + i * matmul_.stage_bytes);
      CommitCopies();
    }
    // Rows past the end repeat the last one, so they need no room in a stage.
    uint32_t input_offsets[kRowTiles];
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) {
      input_offsets[i] =
          WarpCount() * StripBytes() +
          min(8 * i + LaneInputRow<Format>(), work_.rows - 1) * matmul_.input_row_bytes +
          work_.input_warp * Format::kInputs * 2 + LaneInputByte<Format>();
    }
    float sums[kRowTiles][2][4] = {};
    std::byte* const last_stage = ring_ + ahead * matmul_.stage_bytes;
    std::byte* stage = ring_;
    std::byte* vacant = last_stage;
    for (int step = work_.first_step; step < work_.end_step; ++step) {
      AwaitOldestStage();
      __syncthreads();
      FetchWeights(step + ahead, vacant);
      FetchInputs(input_rows, step + ahead, vacant);
      CommitCopies();
      if (work_.StripAt(matmul_, step) < work_.end_strip) {
        uint32_t inputs[kRowTiles];
#pragma unroll
        for (int i = 0; i < kRowTiles; ++i) inputs[i] = SharedAddress(stage) + input_offsets[i];
        MultiplyStrip<Format, false>(matmul_, stage + Warp() * StripBytes(), inputs, sums);
      }
      vacant = stage;
      stage = stage == last_stage ? ring_ : stage + matmul_.stage_bytes;
    }
    __syncthreads();
    StoreTileSums(matmul_, work_, sums, ring_, [](int) { return 1 / GainOf<Format>(); });
  }

 private:
  __device__ int StripBytes() const { return Format::Bytes(matmul_); }

  __device__ void FetchWeights(int step, std::byte* stage) const {
    const int strip = work_.StripAt(matmul_, step);
    if (strip >= work_.end_strip) return;
    FetchStrip<Format>(
        matmul_, work_.codes + strip * (Format::kFine ? work_.code_stride : StripBytes()),
        work_.scales + strip * work_.scale_stride, SharedAddress(stage) + Warp() * StripBytes());
  }

  __device__ void FetchInputs(const uint16_t* const* input_rows, int step, std::byte* stage) const {
    if (step >= work_.end_step) return;
    const InputPiece<Format::kBits> piece(matmul_, step);
    std::byte* targets = stage + WarpCount() * StripBytes() + piece.index * 16;
    if (work_.gather != nullptr && piece.inside) {
#pragma unroll 1
      for (int row = piece.first_row; row < work_.rows; row += piece.row_step) {
        *reinterpret_cast<uint4*>(targets + row * matmul_.input_row_bytes) =
            GatherEight(input_rows[row], work_.gather + piece.input);
      }
      return;
    }
#pragma unroll(kRowTiles < 4 ? 1 : 4)
    for (int row = piece.first_row; row < work_.rows; row += piece.row_step) {
      CopyAsyncOrZero(SharedAddress(targets) + row * matmul_.input_row_bytes,
                      input_rows[row] + (piece.inside ? piece.input : 0), piece.inside);
    }
  }

  __device__ void AwaitOldestStage() const {
    static_assert(kMaxStages == 3);
    matmul_.tiling.stages == 2 ? AwaitCopies<0>() : AwaitCopies<1>();
  }

  const TiledMatMul& matmul_;
  const BlockWork& work_;
  std::byte* ring_;
};

}  // namespace

MatMulKernel Sm80Kernel(const TiledMatrix& matrix, int block_rows) {
  return WithStripFormat(matrix, [&]<typename Format>() -> MatMulKernel {
    // One tile of rows pays through late scales, which block formats do not have.
    if (block_rows <= 8) return TiledMatMulKernel<RingMultiplier<Format, Format::kIsBlock ? 2 : 1>>;
    if (block_rows <= 16) return TiledMatMulKernel<RingMultiplier<Format, 2>>;
    if (block_rows <= 32) return TiledMatMulKernel<RingMultiplier<Format, 4>>;
    return TiledMatMulKernel<RingMultiplier<Format, 8>>;
  });
}

}  // namespace spillway::cuda
