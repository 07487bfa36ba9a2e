// Weights are the 16-row operand of the tensor cores and tokens the 8-column one, so a small batch
// wastes little. Both stream through a ring of stages, by asynchronous copies.

#include "kernels/cuda/matmul/tiled/product_frame.cuh"
#include "kernels/cuda/matmul/tiled/strip_product.cuh"

namespace spillway::cuda {
namespace {

template <typename Format, int kRowTiles>
class RingMultiplier {
 public:
  static constexpr int kMostThreads = kRowTiles < 8 ? kMaxTiledThreads : kMaxTiledThreads / 2;
  static constexpr int kBlocksPerMultiprocessor = kRowTiles < 8 ? 2 : 3;

  __device__ RingMultiplier(const Product& product, const Share& share, std::byte* ring)
      : product_(product), share_(share), ring_(ring) {}

  __device__ void PrefetchWeights() const {
    for (int i = 0; i < product_.tiling.stages - 1; ++i)
      FetchWeights(share_.first_step + i, ring_ + i * product_.stage_bytes);
  }

  __device__ void Multiply(const uint16_t* const* input_rows) const {
    const int ahead = product_.tiling.stages - 1;
    for (int i = 0; i < ahead; ++i) {
      FetchInputs(input_rows, share_.first_step + i, ring_ + i * product_.stage_bytes);
      CommitCopies();
    }
    // Rows past the end repeat the last one, so they need no room in a stage.
    uint32_t input_offsets[kRowTiles];
#pragma unroll
    for (int i = 0; i < kRowTiles; ++i) {
      input_offsets[i] = WarpCount() * StripBytes() +
                         min(8 * i + Lane() % 8, share_.rows - 1) * product_.input_row_bytes +
                         share_.input_warp * Format::kInputs * 2 + Lane() / 8 * 16;
    }
    float sums[kRowTiles][2][4] = {};
    std::byte* const last_stage = ring_ + ahead * product_.stage_bytes;
    std::byte* stage = ring_;
    std::byte* vacant = last_stage;
    for (int step = share_.first_step; step < share_.end_step; ++step) {
      AwaitOldestStage();
      __syncthreads();
      FetchWeights(step + ahead, vacant);
      FetchInputs(input_rows, step + ahead, vacant);
      CommitCopies();
      if (share_.StripAt(product_, step) < share_.end_strip) {
        uint32_t inputs[kRowTiles];
#pragma unroll
        for (int i = 0; i < kRowTiles; ++i) inputs[i] = SharedAddress(stage) + input_offsets[i];
        MultiplyStrip<Format, false>(product_, stage + Warp() * StripBytes(), inputs, sums);
      }
      vacant = stage;
      stage = stage == last_stage ? ring_ : stage + product_.stage_bytes;
    }
    __syncthreads();
    StoreTileSums(product_, share_, sums, ring_, [](int) { return 1.0F; });
  }

 private:
  __device__ int StripBytes() const { return Format::Bytes(product_); }

  __device__ void FetchWeights(int step, std::byte* stage) const {
    const int strip = share_.StripAt(product_, step);
    if (strip >= share_.end_strip) return;
    Format::Fetch(
        product_, share_.codes + strip * (Format::kFine ? share_.code_stride : StripBytes()),
        share_.scales + strip * share_.scale_stride, SharedAddress(stage) + Warp() * StripBytes());
  }

  __device__ void FetchInputs(const uint16_t* const* input_rows, int step, std::byte* stage) const {
    if (step >= share_.end_step) return;
    const InputPiece<Format::kBits> piece(product_, step);
    std::byte* targets = stage + WarpCount() * StripBytes() + piece.index * 16;
    if (share_.gather != nullptr && piece.inside) {
#pragma unroll 1
      for (int row = piece.first_row; row < share_.rows; row += piece.row_step) {
        *reinterpret_cast<uint4*>(targets + row * product_.input_row_bytes) =
            GatherEight(input_rows[row], share_.gather + piece.input);
      }
      return;
    }
#pragma unroll(kRowTiles < 4 ? 1 : 4)
    for (int row = piece.first_row; row < share_.rows; row += piece.row_step) {
      CopyAsyncOrZero(SharedAddress(targets) + row * product_.input_row_bytes,
                      input_rows[row] + (piece.inside ? piece.input : 0), piece.inside);
    }
  }

  __device__ void AwaitOldestStage() const {
    static_assert(kMaxStages == 3);
    product_.tiling.stages == 2 ? AwaitCopies<0>() : AwaitCopies<1>();
  }

  const Product& product_;
  const Share& share_;
  std::byte* ring_;
};

}  // namespace

ProductKernel Sm80Kernel(const TiledMatrix& matrix, int block_rows) {
  return WithStripFormat(matrix, [&]<typename Format>() -> ProductKernel {
    if (block_rows <= 8) return TiledProductKernel<RingMultiplier<Format, 1>>;
    if (block_rows <= 16) return TiledProductKernel<RingMultiplier<Format, 2>>;
    if (block_rows <= 32) return TiledProductKernel<RingMultiplier<Format, 4>>;
    return TiledProductKernel<RingMultiplier<Format, 8>>;
  });
}

}  // namespace spillway::cuda
