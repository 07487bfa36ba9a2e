#pragma once

// The product's loop for cards without asynchronous copies: the next strip waits in registers
// while the one in shared memory is multiplied.

#include "kernels/cuda/matmul/tiled/product_frame.cuh"

namespace spillway::cuda {

// `Arithmetic` has Begin(input rows), StoreInputs(target, row, eight inputs),
// MultiplyStrip(strip, the warp's inputs) and StoreSums(memory).
template <int kBits, typename Arithmetic>
class SingleStageMultiplier {
 public:
  static constexpr int kMostThreads = kMaxTiledThreads;
  static constexpr int kBlocksPerMultiprocessor = Arithmetic::kBlocksPerMultiprocessor;

  __device__ SingleStageMultiplier(const Product& product, const Share& share, std::byte* stage)
      : product_(product), share_(share), stage_(stage) {}

  __device__ void PrefetchWeights() { LoadStrip(share_.first_step); }

  __device__ void Multiply(const uint16_t* const* input_rows) {
    Arithmetic arithmetic(product_, share_);
    arithmetic.Begin(input_rows);
    std::byte* strip = stage_ + Warp() * WarpStageBytes(product_);
    std::byte* inputs = stage_ + WarpCount() * WarpStageBytes(product_);
    const int piece_bytes = 8 * product_.tiling.input_bytes;
    // A thread's first row of inputs travels ahead too, which at decode is all of them.
    uint4 first_inputs = LoadInputs(input_rows, share_.first_step, 0);
    for (int step = share_.first_step; step < share_.end_step; ++step) {
      __syncthreads();
      const InputPiece<kBits> piece(product_, step);
      const auto store = [&](int row, uint4 values) {
        arithmetic.StoreInputs(inputs + row * product_.input_row_bytes + piece.index * piece_bytes,
                               row, values);
      };
      if (piece.first_row < share_.rows) store(piece.first_row, first_inputs);
      for (int later = piece.row_step; piece.first_row + later < share_.rows;
           later += piece.row_step) {
        store(piece.first_row + later, LoadInputs(input_rows, step, later));
      }
      StoreStrip(strip);
      LoadStrip(step + 1);
      first_inputs = LoadInputs(input_rows, step + 1, 0);
      __syncthreads();
      if (share_.StripAt(product_, step) < share_.end_strip)
        arithmetic.MultiplyStrip(strip, inputs + share_.input_warp * (64 / kBits) * piece_bytes);
    }
    __syncthreads();
    arithmetic.StoreSums(stage_);
  }

 private:
  template <typename Visit>
  __device__ void ForEachPiece(Visit visit) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i * kPieceBytes < product_.code_bytes) visit(pieces_[i], false, i * kPieceBytes);
    }
#pragma unroll
    for (int i = 0; i < kScalePieces; ++i) {
      if (i * kPieceBytes + Lane() * 16 < product_.scale_bytes)
        visit(pieces_[4 + i], true, i * kPieceBytes);
    }
  }

  __device__ void LoadStrip(int step) {
    const int strip = share_.StripAt(product_, step);
    if (strip >= share_.end_strip) return;
    const std::byte* codes = share_.codes + strip * share_.code_stride;
    const std::byte* scales = share_.scales + strip * share_.scale_stride;
    ForEachPiece([&](uint4& piece, bool is_scales, int offset) {
      piece = __ldcg(reinterpret_cast<const uint4*>((is_scales ? scales : codes) + offset));
    });
  }

  __device__ void StoreStrip(std::byte* strip) {
    ForEachPiece([&](const uint4& piece, bool is_scales, int offset) {
      *reinterpret_cast<uint4*>(strip + (is_scales ? product_.code_bytes : 0) + offset +
                                Lane() * 16) = piece;
    });
  }

  __device__ uint4 LoadInputs(const uint16_t* const* input_rows, int step, int later_rows) const {
    const InputPiece<kBits> piece(product_, step);
    const int row = piece.first_row + later_rows;
    if (!piece.inside || row >= share_.rows) return {};
    if (share_.gather != nullptr) return GatherEight(input_rows[row], share_.gather + piece.input);
    return __ldca(reinterpret_cast<const uint4*>(input_rows[row] + piece.input));
  }

  static constexpr int kScalePieces = kBits == 4 ? 2 : kBits == 8 ? 1 : 0;

  const Product& product_;
  const Share& share_;
  std::byte* stage_;
  uint4 pieces_[4 + kScalePieces] = {};
};

}  // namespace spillway::cuda
