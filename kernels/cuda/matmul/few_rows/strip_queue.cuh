#pragma once

// Queues that prefetch one warp's strips of a TiledMatrix into shared memory, with no barrier
// between warps.

#include "kernels/cuda/matmul/strips.cuh"

namespace spillway::cuda {

// A warp's strips: `count` of them from the tile's strip `strip` on, where each tile gives only
// those from `first_strip` to `end_strip`.
struct StripRun {
  const std::byte* matrix;
  int tile;
  int strip;
  int first_strip;
  int end_strip;
  int count;
};

template <typename Format>
class StripCursor {
 public:
  __device__ StripCursor(const Operands& operands, const StripRun& run)
      : operands_(operands), run_(run) {
    Seek();
  }

  [[nodiscard]] __device__ bool done() const { return run_.count <= 0; }
  // This lane's first 16 bytes of each.
  [[nodiscard]] __device__ const std::byte* codes() const { return codes_; }
  [[nodiscard]] __device__ const std::byte* scales() const { return scales_; }

  __device__ void Advance() {
    --run_.count;
    codes_ += CodeStride();
    if constexpr (Format::kFine) scales_ += ScalesApart() ? operands_.scale_bytes : CodeStride();
    if (++run_.strip < run_.end_strip) return;
    ++run_.tile;
    run_.strip = run_.first_strip;
    Seek();
  }

 private:
  __device__ bool ScalesApart() const {
    return Format::kFine && operands_.matrix.encoding.output_group != 0;
  }
  __device__ int CodeStride() const {
    return ScalesApart() ? operands_.code_bytes : Format::Bytes(operands_);
  }

  __device__ void Seek() {
    const std::byte* start = run_.matrix + Lane() * 16;
    codes_ = start + run_.tile * operands_.tile_bytes + run_.strip * CodeStride();
    if constexpr (Format::kFine) {
      scales_ = ScalesApart() ? start + operands_.matrix.scales_offset(run_.tile, run_.strip)
                              : codes_ + operands_.code_bytes;
    }
  }

  const Operands& operands_;
  StripRun run_;
  const std::byte* codes_ = nullptr;
  const std::byte* scales_ = nullptr;
};

// A ring of kStages strips in shared memory, filled by asynchronous copies. The warp may have no
// other copies in flight.
template <typename Format, int kStages>
class AsyncStripQueue {
 public:
  __device__ AsyncStripQueue(const Operands& operands, const StripRun& run, std::byte* block_memory)
      : operands_(operands),
        cursor_(operands, run),
        ring_(block_memory + Warp() * kStages * Format::Bytes(operands)) {
#pragma unroll 1
    for (int stage = 0; stage < kStages; ++stage) Refill();
  }

  __device__ const std::byte* Front() const {
    AwaitCopies<kStages - 1>();
    __syncwarp();
    return ring_ + stage_ * Format::Bytes(operands_);
  }

  __device__ void Pop() {
    __syncwarp();
    Refill();
  }

 private:
  __device__ void Refill() {
    if (!cursor_.done()) {
      FetchStrip<Format>(operands_, cursor_.codes(), cursor_.scales(),
                         SharedAddress(ring_) + stage_ * Format::Bytes(operands_));
      cursor_.Advance();
    }
    CommitCopies();
    stage_ = stage_ + 1 == kStages ? 0 : stage_ + 1;
  }

  const Operands& operands_;
  StripCursor<Format> cursor_;
  int stage_ = 0;
  std::byte* ring_;
};

// Without asynchronous copies: one strip in shared memory, and the next in registers.
template <typename Format>
class RegisterStripQueue {
 public:
  __device__ RegisterStripQueue(const Operands& operands, const StripRun& run,
                                std::byte* block_memory)
      : operands_(operands),
        cursor_(operands, run),
        slot_(block_memory + Warp() * Format::Bytes(operands)) {
    Load();
  }

  __device__ const std::byte* Front() {
    Format::ForEachPiece(operands_, nullptr, nullptr, [&](int index, int offset, const std::byte*) {
      *reinterpret_cast<uint4*>(slot_ + Lane() * 16 + offset) = pieces_[index];
    });
    Load();
    __syncwarp();
    return slot_;
  }

  __device__ void Pop() const { __syncwarp(); }

 private:
  __device__ void Load() {
    if (cursor_.done()) return;
    Format::ForEachPiece(operands_, cursor_.codes(), cursor_.scales(),
                         [&](int index, int, const std::byte* source) {
                           pieces_[index] = __ldcg(reinterpret_cast<const uint4*>(source));
                         });
    cursor_.Advance();
  }

  const Operands& operands_;
  StripCursor<Format> cursor_;
  std::byte* slot_;
  uint4 pieces_[Format::kLanePieces] = {};
};

}  // namespace spillway::cuda
