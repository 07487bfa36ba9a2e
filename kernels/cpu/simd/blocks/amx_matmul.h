#pragma once

// The matmul for Packing::kBlockPanels on Intel's matrix unit, which multiplies tiles of 16 rows
// by 32 bfloat16 values. A slab of a panel is dequantized once, and then serves a band of rows.
//
// The workspace holds the inputs as [group of kAmxGroupRows rows][block][row of the group]. Only
// the last group may have fewer rows. Its tiles then read on into other inputs, which gives sums
// that nobody uses.

#include "kernels/cpu/simd/blocks/run_multiplier.h"
#include "kernels/cpu/simd/matmul/matmul_tiles.h"

namespace spillway::SPILLWAY_TARGET {

static_assert(kLanes == 16, "a vector must be one row of a tile");

inline constexpr int kSlabBlocks = 16;  // 32 KiB, which stays in the L1 cache

// For each block and each half of the panel, a tile whose row i has inputs 2i and 2i + 1.
using Slab = std::array<std::array<std::array<Words, kLanes>, 2>, kSlabBlocks>;

// Tiles 0 to 3 hold sums, 4 and 5 inputs, and 6 and 7 weights. These are written in assembly,
// because GCC's intrinsics do not say that they touch memory.
class TileRegisters {
 public:
  TileRegisters() {
    alignas(kCacheLineBytes) static constexpr std::array<uint8_t, 64> kConfiguration = [] {
      std::array<uint8_t, 64> bytes = {1};  // the palette
      for (int tile = 0; tile < 8; ++tile) {
        bytes[16 + 2 * tile] = sizeof(Words);
        bytes[48 + tile] = kLanes;
      }
      return bytes;
    }();
    asm volatile("ldtilecfg %0" ::"m"(kConfiguration));
  }
  // Tiles in use would be saved at every context switch.
  ~TileRegisters() { asm volatile("tilerelease"); }
  TileRegisters(const TileRegisters&) = delete;
  TileRegisters& operator=(const TileRegisters&) = delete;

  template <int kTile>
  static void Load(const void* rows, size_t stride = sizeof(Words)) {
    asm volatile("tileloadd (%0,%1), %%tmm%c2" ::"r"(rows), "r"(stride), "i"(kTile) : "memory");
  }
  // For rows that should not push others out of the L1 cache.
  template <int kTile>
  static void Stream(const void* rows) {
    asm volatile("tileloaddt1 (%0,%1), %%tmm%c2" ::"r"(rows), "r"(sizeof(Words)), "i"(kTile)
                 : "memory");
  }
  template <int kTile>
  static void Store(void* rows, size_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1)" ::"r"(rows), "r"(stride), "i"(kTile) : "memory");
  }
  template <int kSums>
  static void MultiplyAdd() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(4 + kSums / 2),
                 "i"(6 + kSums % 2));
  }
};

// Rounding could carry the bits of some NaNs over into a zero, but not this one's.
inline Floats WithPlainNaNs(Floats values) {
  return Abs(values) <= kInfinity ? values : Splat(std::numeric_limits<float>::quiet_NaN());
}

// Both rounded to the nearest bfloat16, `low` in the low half of each word.
inline Words PackBFloats(Floats low, Floats high) {
  return (As<Words>(low) + 0x8000) >> 16 | ((As<Words>(high) + 0x8000) & 0xFFFF0000U);
}

// The first block of the group that starts at `first_row`.
inline Words* AmxGroup(const MatMulOp& op, int first_row) {
  return static_cast<Words*>(op.workspace) + ptrdiff_t{first_row} * MatrixOf(op).blocks;
}

inline void PrepareAmxRow(const MatMulOp& op, int row) {
  const PackedMatrix& matrix = MatrixOf(op);
  const float* source = static_cast<const float*>(op.input.data) + ptrdiff_t{row} * op.input.stride;
  const int first_row = row - row % kAmxGroupRows;
  const int group_rows = std::min(kAmxGroupRows, op.rows - first_row);
  Words* target = AmxGroup(op, first_row) + (row - first_row);
  for (int first = 0; first < matrix.inputs(); first += kBlockInputs, target += group_rows) {
    FloatsPair values;
    for (int half = 0; half < 2; ++half) {
      const int start = std::min(first + half * kLanes, matrix.inputs());
      values[half] = WithPlainNaNs(LoadUpTo(source + start, matrix.inputs() - start));
    }
    Store(PackBFloats(Evens(values[0], values[1]), Odds(values[0], values[1])), target);
  }
}

// Dequantizes the runs of panels, one after another.
class SlabWriter {
 public:
  explicit SlabWriter(const BlockPlan& plan) : plan_(plan), unpack_(UnpackerOf(plan)) {
    run_.table = TableOf(plan);
  }

  // Takes `inputs` inputs from `start` on, and returns where they end.
  const std::byte* Write(const std::byte* start, int inputs, Slab& slab) {
    for (int first = 0; first < inputs; first += kRunInputs) {
      const int count = std::min(kRunInputs, inputs - first);
      run_.header = start;
      run_.codes = start + plan_.HeaderPlanes(count) * sizeof(Words);
      run_.blocks = CeilDiv(count, kBlockInputs);
      start = run_.codes + 2 * sizeof(Words) * run_.blocks * plan_.code_bits;
      ReadRunScales(plan_, plan_.GroupsOf(count), run_);
      unpack_(run_, bytes_);
      for (int step = 0; step < 2 * run_.blocks; ++step) {
        for (int half = 0; half < 2; ++half) {
          WriteStep(step, half, &slab[first / kBlockInputs + step / 2][half][step % 2 * 8]);
        }
      }
    }
    return start;
  }

 private:
  // The eight rows of a tile for 16 inputs.
  [[gnu::always_inline]] void WriteStep(int step, int half, Words* __restrict rows) const {
    const int group = 16 * step >> plan_.group_shift;
    const Floats scale = WithPlainNaNs(run_.scales[group][half]);
    const Floats offset =
        WithPlainNaNs(MulAdd(scale, Splat(static_cast<float>(-plan_.centre)),
                             plan_.has_offsets() ? run_.offsets[group][half] : Floats{}));
    SPILLWAY_UNROLL
    for (int dot = 0; dot < 4; ++dot) {
      const Words codes = bytes_[2 * (4 * step + dot) + half];
      const auto weight = [&](uint32_t byte) {
        // An index with its top bit set gives 0.
        const Words picks = As<Words>(LaneNumbers(kLaneSequence)) % 4 * 4 + (0x80808000 + byte);
        return MulAdd(ToFloat(As<Ints>(LookUpBytes(codes, picks))), scale, offset);
      };
      rows[dot] = PackBFloats(weight(0), weight(2));
      rows[4 + dot] = PackBFloats(weight(1), weight(3));
    }
  }

  alignas(kCacheLineBytes) RunBytes bytes_;
  // Zeros, since a short run may end in padding for which no scale is read.
  PanelRun run_{};
  const BlockPlan& plan_;
  RunUnpacker unpack_;
};

// Adds a slab's products with one group of rows to `sums`. Meanwhile it fetches `lines` cache lines
// for each block, from `prefetch` on.
inline void MultiplySlab(const Slab& slab, int blocks, const Words* inputs, int rows,
                         FloatsPair* sums, const std::byte*& prefetch, int lines) {
  using Tiles = TileRegisters;
  Tiles::Load<0>(&sums[0][0], sizeof(FloatsPair));
  Tiles::Load<1>(&sums[0][1], sizeof(FloatsPair));
  Tiles::Load<2>(&sums[kLanes][0], sizeof(FloatsPair));
  Tiles::Load<3>(&sums[kLanes][1], sizeof(FloatsPair));
  for (int block = 0; block < blocks; ++block, inputs += rows) {
    Tiles::Stream<4>(inputs);
    Tiles::Load<6>(slab[block][0].data());
    Tiles::MultiplyAdd<0>();
    Tiles::Load<7>(slab[block][1].data());
    Tiles::MultiplyAdd<1>();
    for (int line = 0; line < lines; ++line, prefetch += kCacheLineBytes) {
      __builtin_prefetch(prefetch, 0, 2);
    }
    if (rows <= kLanes) continue;
    Tiles::Stream<5>(inputs + kLanes);
    Tiles::MultiplyAdd<2>();
    Tiles::MultiplyAdd<3>();
  }
  Tiles::Store<0>(&sums[0][0], sizeof(FloatsPair));
  Tiles::Store<1>(&sums[0][1], sizeof(FloatsPair));
  Tiles::Store<2>(&sums[kLanes][0], sizeof(FloatsPair));
  Tiles::Store<3>(&sums[kLanes][1], sizeof(FloatsPair));
}

// A panel writes a little of each row, so each would miss the cache in turn.
[[gnu::always_inline]] inline void PrefetchOutputs(const MatMulOp& op, Interval rows, int panel) {
  const size_t value_bytes = SizeOf(op.output.dtype);
  const size_t width = op.epilogue == Epilogue::kGate ? kLanes : kPanelWidth;
  const auto* first = static_cast<const std::byte*>(op.output.data) + panel * width * value_bytes;
  for (int row = rows.begin; row < rows.end; ++row) {
    for (size_t at = 0; at < width * value_bytes; at += kCacheLineBytes) {
      __builtin_prefetch(first + row * value_bytes * op.output.stride + at, 0, 2);
    }
  }
}

inline void MultiplyWithAmx(const MatMulOp& op, Interval band, Interval panels) {
  constexpr int kSlabInputs = kSlabBlocks * kBlockInputs;
  const PackedMatrix& matrix = MatrixOf(op);
  const int rows = band.end - band.begin;
  const int groups = CeilDiv(rows, kAmxGroupRows);
  // Scales add at most a bit to each weight.
  const int prefetch_lines = CeilDiv(2 * (matrix.plan.code_bits + 1), groups);
  const TileRegisters tiles;
  SlabWriter writer(matrix.plan);
  alignas(kCacheLineBytes) Slab slab;
  alignas(kCacheLineBytes) std::array<FloatsPair, kMaxAmxBandRows> sums;
  for (int panel = panels.begin; panel < panels.end; ++panel) {
    std::fill_n(sums.begin(), groups * kAmxGroupRows, FloatsPair{});
    const std::byte* weights = matrix.panel(panel);
    for (int first = 0; first < matrix.inputs(); first += kSlabInputs) {
      const int inputs = std::min(kSlabInputs, matrix.inputs() - first);
      weights = writer.Write(weights, inputs, slab);
      const std::byte* prefetch = weights;
      for (int row = band.begin; row < band.end; row += kAmxGroupRows) {
        const int group_rows = std::min(kAmxGroupRows, band.end - row);
        if (first == 0) PrefetchOutputs(op, {row, row + group_rows}, panel);
        MultiplySlab(slab, CeilDiv(inputs, kBlockInputs),
                     AmxGroup(op, row) + first / kBlockInputs * group_rows, group_rows,
                     &sums[row - band.begin], prefetch, prefetch_lines);
      }
    }
    ApplyEpilogue(op, band.begin, panel, std::span(sums).first(rows));
  }
}

}  // namespace spillway::SPILLWAY_TARGET
