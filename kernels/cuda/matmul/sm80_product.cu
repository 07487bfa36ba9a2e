// Weights are the 16-row operand of the tensor cores and tokens the 8-column one, so a small batch
// wastes little. Both stream through a ring of stages, by asynchronous copies.

#include "kernels/cuda/matmul/product_frame.cuh"
#include "kernels/cuda/tensor_core.cuh"

namespace spillway::cuda {
namespace {

// What a kernel takes for granted. Tests at run time cost a tenth, so common encodings have none.
enum class Strips : uint8_t {
  kOneSet,
  kTwoSets,
  kNarrowOneSet,  // folded codes
  kCoarse,        // any codes, and sets of 32 inputs or more
  kFine,
};

template <DType kType, int kBits, Strips kStrips, int kRowTiles>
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
                         share_.input_warp * kStripInputs * 2 + Lane() / 8 * 16;
    }
    float sums[kRowTiles][2][4] = {};
    std::byte* const last_stage = ring_ + ahead * product_.stage_bytes;
    std::byte* stage = ring_;
    std::byte* vacant = last_stage;
    for (int step = share_.first_step; step < share_.end_step; ++step) {
      AwaitOldestStage();
      FetchWeights(step + ahead, vacant);
      FetchInputs(input_rows, step + ahead, vacant);
      CommitCopies();
      if (share_.StripAt(product_, step) < share_.end_strip)
        MultiplyStrip(stage, input_offsets, sums);
      vacant = stage;
      stage = stage == last_stage ? ring_ : stage + product_.stage_bytes;
    }
    __syncthreads();
    StoreTileSums(product_, share_, sums, ring_, [](int) { return 1.0F; });
  }

 private:
  static constexpr int kStripInputs = 512 / kBits;
  static constexpr bool kFine = kStrips == Strips::kFine;
  static constexpr bool kWholeFields =
      kBits > 4 || kStrips == Strips::kOneSet || kStrips == Strips::kTwoSets;
  // 0 if only the matrix knows.
  static constexpr int kSets = kFine || kStrips == Strips::kCoarse ? 0
                               : kStrips == Strips::kTwoSets       ? 2
                                                                   : 1;
  static constexpr int kSetInputs = kSets == 0 ? kChunkInputs : kStripInputs / kSets;

  __device__ int CodeBytes() const { return kWholeFields ? kStripCodeBytes : product_.code_bytes; }
  __device__ int ScaleBytes() const {
    return kBits == 16 ? 0 : kSets > 0 ? kSets * kScaleSetBytes : product_.scale_bytes;
  }
  __device__ int StripBytes() const { return CodeBytes() + ScaleBytes(); }

  __device__ void FetchWeights(int step, std::byte* stage) const {
    const int strip = share_.StripAt(product_, step);
    if (strip >= share_.end_strip) return;
    const uint32_t target = SharedAddress(stage) + Warp() * StripBytes() + Lane() * 16;
    const std::byte* codes = share_.codes + strip * (kFine ? share_.code_stride : StripBytes());
#pragma unroll
    for (int offset = 0; offset < kStripCodeBytes; offset += kPieceBytes) {
      if (offset < CodeBytes()) CopyAsync(target + offset, codes + offset);
    }
    if constexpr (kBits == 16) return;
    const std::byte* scales =
        kFine ? share_.scales + strip * share_.scale_stride : codes + CodeBytes();
#pragma unroll
    for (int offset = 0; offset < (kFine ? 2 : 1) * kPieceBytes; offset += kPieceBytes) {
      if (offset + Lane() * 16 < ScaleBytes())
        CopyAsync(target + CodeBytes() + offset, scales + offset);
    }
  }

  __device__ void FetchInputs(const uint16_t* const* input_rows, int step, std::byte* stage) const {
    if (step >= share_.end_step) return;
    const InputPiece<kBits> piece(product_, step);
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
    static_assert(kMaxStages == 5);
    const int stages = product_.tiling.stages;
    if (stages == 2) AwaitCopies<0>();
    if (stages == 3) AwaitCopies<1>();
    if (stages == 4) AwaitCopies<2>();
    if (stages == 5) AwaitCopies<3>();
    __syncthreads();
  }

  __device__ void MultiplyStrip(const std::byte* stage, const uint32_t (&input_offsets)[kRowTiles],
                                float (&sums)[kRowTiles][2][4]) const {
    const std::byte* strip = stage + Warp() * StripBytes();
    const LaneCodes<kBits> codes(strip, kWholeFields ? kBits : product_.matrix.encoding.bits);
    const TileEncoding& encoding = product_.matrix.encoding;
    const LaneScales scales(
        strip + CodeBytes(),
        {kBits, kSets > 0 ? kSetInputs : encoding.set_inputs, kFine ? encoding.output_group : 0});
    uint4 set = {};
#pragma unroll
    for (int step = 0; step < kStripInputs / kStepInputs; step += 2) {
      if (kBits < 16 && step * kStepInputs % kSetInputs == 0) set = scales.At(step);
      const WeightStep weights[2] = {
          DecodeStep<kType, kBits, kFine>(codes, step, set, scales.across_outputs),
          DecodeStep<kType, kBits, kFine>(codes, step + 1, kFine ? scales.At(step + 1) : set,
                                          scales.across_outputs)};
#pragma unroll
      for (int i = 0; i < kRowTiles; ++i) {
        uint32_t inputs[4];
        LoadBlocks(inputs, SharedAddress(stage) + input_offsets[i] + step * kStepInputs * 2);
#pragma unroll
        for (int part = 0; part < 4; ++part) {
          MultiplyTiles<kType>(sums[i][part % 2], weights[part / 2].fragments[part % 2],
                               inputs[part / 2 * 2], inputs[part / 2 * 2 + 1]);
        }
      }
    }
  }

  const Product& product_;
  const Share& share_;
  std::byte* ring_;
};

template <DType kType, int kBits, Strips kStrips>
ProductKernel ForRows(int rows) {
  if (rows <= 8) return TiledProductKernel<RingMultiplier<kType, kBits, kStrips, 1>>;
  if (rows <= 16) return TiledProductKernel<RingMultiplier<kType, kBits, kStrips, 2>>;
  if (rows <= 32) return TiledProductKernel<RingMultiplier<kType, kBits, kStrips, 4>>;
  return TiledProductKernel<RingMultiplier<kType, kBits, kStrips, 8>>;
}

template <DType kType>
ProductKernel ForEncoding(const TiledMatrix& matrix, int rows) {
  const TileEncoding& encoding = matrix.encoding;
  const bool fine = HasFineScales(encoding);
  if (encoding.bits == 16) return ForRows<kType, 16, Strips::kOneSet>(rows);
  if (encoding.bits == 8)
    return fine ? ForRows<kType, 8, Strips::kFine>(rows) : ForRows<kType, 8, Strips::kCoarse>(rows);
  if (encoding == TileEncoding{4, 128}) return ForRows<kType, 4, Strips::kOneSet>(rows);
  if (encoding == TileEncoding{4, 64}) return ForRows<kType, 4, Strips::kTwoSets>(rows);
  if (encoding.set_inputs == 128) return ForRows<kType, 4, Strips::kNarrowOneSet>(rows);
  return fine ? ForRows<kType, 4, Strips::kFine>(rows) : ForRows<kType, 4, Strips::kCoarse>(rows);
}

}  // namespace

ProductKernel Sm80Kernel(const TiledMatrix& matrix, int block_rows) {
  return matrix.dtype == DType::kF16 ? ForEncoding<DType::kF16>(matrix, block_rows)
                                     : ForEncoding<DType::kBF16>(matrix, block_rows);
}

}  // namespace spillway::cuda
