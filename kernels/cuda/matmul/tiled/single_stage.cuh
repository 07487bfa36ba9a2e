#pragma once

// The matmul's loop for cards without asynchronous copies: the next strip waits in registers
// while the one in shared memory is multiplied.

#include "kernels/cuda/matmul/tiled/tiled_kernel.cuh"

namespace spillway::cuda {

// `Arithmetic` has Begin(input rows), StoreInputs(target, row, eight inputs),
// MultiplyStrip(strip, the warp's inputs) and StoreSums(memory).
template <typename Format, typename Arithmetic>
class SingleStageMultiplier {
 public:
  static constexpr int kMaxThreads = kMaxTiledThreads;
  static constexpr int kBlocksPerMultiprocessor = Arithmetic::kBlocksPerMultiprocessor;

  __device__ SingleStageMultiplier(const TiledMatMul& matmul, const BlockWork& work,
                                   std::byte* stage)
      : matmul_(matmul), work_(work), stage_(stage) {}

  __device__ void PrefetchWeights() {
    LoadStrip(work_.first_step);
    Format::Prepare(matmul_);
  }

  __device__ void Multiply(const uint16_t* const* input_rows) {
    Arithmetic arithmetic(matmul_, work_);
    arithmetic.Begin(input_rows);
    std::byte* strip = stage_ + Warp() * WarpStageBytes(matmul_);
    std::byte* inputs = stage_ + WarpCount() * WarpStageBytes(matmul_);
    const int piece_bytes = 8 * matmul_.tiling.input_bytes;
    // A thread's first row of inputs is prefetched too. When decoding, that covers every row.
    uint4 first_inputs = LoadInputs(input_rows, work_.first_step, 0);
    for (int step = work_.first_step; step < work_.end_step; ++step) {
      __syncthreads();
      const InputPiece<kBits> piece(matmul_, step);
      const auto store = [&](int row, uint4 values) {
        arithmetic.StoreInputs(inputs + row * matmul_.input_row_bytes + piece.index * piece_bytes,
                               row, values);
      };
      if (piece.first_row < work_.rows) store(piece.first_row, first_inputs);
      for (int later = piece.row_step; piece.first_row + later < work_.rows;
           later += piece.row_step) {
        store(piece.first_row + later, LoadInputs(input_rows, step, later));
      }
      StoreStrip(strip);
      LoadStrip(step + 1);
      first_inputs = LoadInputs(input_rows, step + 1, 0);
      __syncthreads();
      if (work_.StripAt(matmul_, step) < work_.end_strip)
        arithmetic.MultiplyStrip(strip, inputs + work_.input_warp * (64 / kBits) * piece_bytes);
    }
    __syncthreads();
    arithmetic.StoreSums(stage_);
  }

 private:
  template <typename Visit>
  __device__ void ForEachPiece(Visit visit) {
#pragma unroll
    for (int i = 0; i < kCodePieces; ++i) {
      if (i * kPieceBytes + (Format::kIsBlock ? Lane() * 16 : 0) < matmul_.code_bytes)
        visit(pieces_[i], false, i * kPieceBytes);
    }
#pragma unroll
    for (int i = 0; i < kScalePieces; ++i) {
      if (i * kPieceBytes + Lane() * 16 < matmul_.scale_bytes)
        visit(pieces_[kCodePieces + i], true, i * kPieceBytes);
    }
  }

  __device__ void LoadStrip(int step) {
    const int strip = work_.StripAt(matmul_, step);
    if (strip >= work_.end_strip) return;
    const std::byte* codes = work_.codes + strip * work_.code_stride;
    const std::byte* scales = work_.scales + strip * work_.scale_stride;
    ForEachPiece([&](uint4& piece, bool is_scales, int offset) {
      piece = __ldcg(reinterpret_cast<const uint4*>((is_scales ? scales : codes) + offset));
    });
  }

  __device__ void StoreStrip(std::byte* strip) {
    ForEachPiece([&](const uint4& piece, bool is_scales, int offset) {
      *reinterpret_cast<uint4*>(strip + (is_scales ? matmul_.code_bytes : 0) + offset +
                                Lane() * 16) = piece;
    });
  }

  __device__ uint4 LoadInputs(const uint16_t* const* input_rows, int step, int later_rows) const {
    const InputPiece<kBits> piece(matmul_, step);
    const int row = piece.first_row + later_rows;
    if (!piece.inside || row >= work_.rows) return {};
    if (work_.gather != nullptr) return GatherEight(input_rows[row], work_.gather + piece.input);
    return __ldca(reinterpret_cast<const uint4*>(input_rows[row] + piece.input));
  }

  static constexpr int kBits = Format::kBits;
  static constexpr int kCodePieces = Format::kIsBlock ? Format::kLanePieces : 4;
  static constexpr int kScalePieces = Format::kIsBlock ? 0 : Format::kLanePieces - 4;

  const TiledMatMul& matmul_;
  const BlockWork& work_;
  std::byte* stage_;
  uint4 pieces_[kCodePieces + kScalePieces] = {};
};

}  // namespace spillway::cuda
