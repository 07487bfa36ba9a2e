#include "kernels/api/blocks/block_tiles.h"

#include <array>
#include <cstring>
#include <vector>

#include "base/status.h"

namespace spillway {
namespace {

using Bytes16 = uint8_t __attribute__((vector_size(16)));
// One word for each of the four lanes that share their rows.
using QuadWords = uint32_t __attribute__((vector_size(16)));
using QuadChunk = std::array<QuadWords, 4>;

template <typename T>
void StoreAt(std::byte* target, const T& value) {
  std::memcpy(target, &value, sizeof(value));
}

QuadWords AsQuadWords(Bytes16 bytes) { return reinterpret_cast<QuadWords>(bytes); }

// Alternates the first eight bytes of both, from byte kFirst of `left` and kSecond of `right` on.
template <int kFirst, int kSecond>
QuadWords ZipBytes(Bytes16 left, Bytes16 right) {
  constexpr int kA = kFirst, kB = 16 + kSecond;
  return AsQuadWords(__builtin_shufflevector(left, right, kA, kB, kA + 1, kB + 1, kA + 2, kB + 2,
                                             kA + 3, kB + 3, kA + 4, kB + 4, kA + 5, kB + 5, kA + 6,
                                             kB + 6, kA + 7, kB + 7));
}

// Stores the first lane's word of each vector, then the second lane's, and so on.
void StoreLaneByLane(QuadWords first, QuadWords second, std::byte* target) {
  StoreAt(target, __builtin_shufflevector(first, second, 0, 4, 1, 5));
  StoreAt(target + 16, __builtin_shufflevector(first, second, 2, 6, 3, 7));
}

void StoreLaneByLane(const QuadChunk& words, std::byte* target) {
  StoreLaneByLane(__builtin_shufflevector(words[0], words[2], 0, 4, 1, 5),
                  __builtin_shufflevector(words[1], words[3], 0, 4, 1, 5), target);
  StoreLaneByLane(__builtin_shufflevector(words[0], words[2], 2, 6, 3, 7),
                  __builtin_shufflevector(words[1], words[3], 2, 6, 3, 7), target + 32);
}

// Exchanges the bits under `mask` with those `distance` above them.
QuadWords SwapBits(QuadWords words, uint32_t mask, int distance) {
  const QuadWords differing = (words ^ words >> distance) & mask;
  return words ^ differing ^ differing << distance;
}

// Writes strips from the 32 rows of one tile.
class StripWriter {
 public:
  StripWriter(const BlockStrip& layout, std::span<const BlockRow> rows)
      : layout_(layout), encoding_(layout.encoding), rows_(rows) {}

  void Write(int first_input, std::byte* strip) {
    first_input_ = first_input;
    strip_ = strip;
    if (encoding_.is_grid()) {
      for (int lane = 0; lane < 32; ++lane) {
        for (int part = 0; part < layout_.parts; ++part) WriteGridCodes(lane, part);
        if (encoding_.sign_bits() > 0) WriteSigns(lane);
      }
    } else {
      for (int quad = 0; quad < 8; ++quad) {
        for (int piece = 0; piece < 4; ++piece) {
          encoding_.bits == 8 ? WriteBytes(quad, piece) : WritePlanes(quad, piece);
        }
      }
    }
    for (int row = 0; row < kTileOutputs; ++row) WriteScales(row);
  }

 private:
  [[nodiscard]] Bytes16 StepCodes(int row, int step) const {
    Bytes16 codes;
    std::memcpy(&codes, &rows_[row].codes[first_input_ + step * kStepInputs], sizeof(codes));
    return codes;
  }

  void WriteBytes(int quad, int step) const {
    QuadChunk words;
    for (int half = 0; half < 2; ++half) {
      const Bytes16 upper = StepCodes(quad + 16 * half, step);
      const Bytes16 lower = StepCodes(quad + 16 * half + 8, step);
      words[2 * half] = ZipBytes<0, 0>(upper, lower);
      words[2 * half + 1] = ZipBytes<8, 8>(upper, lower);
    }
    StoreLaneByLane(words, strip_ + step * kPieceBytes + quad * 64);
  }

  // Some bits of each code of a chunk, in 4-bit fields.
  [[nodiscard]] QuadChunk Fields(int quad, int chunk, int first_bit, int bits) const {
    const uint32_t mask = ((1U << bits) - 1) * 0x01010101;
    QuadChunk words;
    for (int word = 0; word < 4; ++word) {
      const auto fields_of = [&](int row) {
        return AsQuadWords(StepCodes(quad + word % 2 * 16 + row, 2 * chunk + word / 2)) >>
                   first_bit &
               mask;
      };
      const auto both = reinterpret_cast<Bytes16>(fields_of(0) | fields_of(8) << 4);
      words[word] = ZipBytes<0, 8>(both, both);
    }
    return words;
  }

  void WritePlanes(int quad, int chunk) const {
    const int slot = chunk * 32 + quad * 4;
    if ((encoding_.bits & 4) != 0) {
      QuadChunk words = Fields(quad, chunk, 0, 4);
      for (QuadWords& word : words) {
        if (encoding_.codes == CodeKind::kE2M1) {
          word = (word & 0x77777777) << 1 | (word >> 3 & 0x11111111);
        } else if (encoding_.is_table()) {
          word = SwapBits(SwapBits(word, 0x0000FF00, 8), 0x00F000F0, 4);
        }
      }
      StoreLaneByLane(words, strip_ + layout_.four_bit_plane + slot * 16);
    }
    if ((encoding_.bits & 2) != 0) {
      const QuadChunk words = Fields(quad, chunk, encoding_.bits & 4, 2);
      StoreLaneByLane(words[0] | words[1] << 2, words[2] | words[3] << 2, strip_ + slot * 8);
    }
    if ((encoding_.bits & 1) != 0) {
      const QuadChunk words = Fields(quad, chunk, encoding_.bits & 6, 1);
      StoreAt(strip_ + layout_.one_bit_plane + slot * 4,
              words[0] | words[1] << 1 | words[2] << 2 | words[3] << 3);
    }
  }

  [[nodiscard]] int RunOf(int lane, int chunk) const {
    return first_input_ / kSignRunInputs + chunk * 4 + lane % 4;
  }

  void WriteGridCodes(int lane, int part) const {
    std::array<uint32_t, 4> high_bytes;
    for (int chunk = 0; chunk < 4; ++chunk) {
      uint32_t low = 0;
      high_bytes[chunk] = 0;
      for (int i = 0; i < 4; ++i) {
        const uint32_t code =
            rows_[i * 8 + lane / 4].grid_codes[RunOf(lane, chunk) * layout_.parts + part];
        low |= (code & 0xFF) << (8 * i);
        high_bytes[chunk] |= code >> 8 << (8 * i);
      }
      StoreAt(strip_ + ((chunk * layout_.parts + part) * 32 + lane) * 4, low);
    }
    for (int bit = 0; bit < layout_.high_bits; ++bit) {
      uint32_t plane = 0;
      for (int chunk = 0; chunk < 4; ++chunk)
        plane |= (high_bytes[chunk] >> bit & 0x01010101) << chunk;
      StoreAt(strip_ + layout_.high_planes + (bit * layout_.parts + part) * kPlaneBytes + 2 * lane,
              static_cast<uint16_t>(plane | plane >> 12));
    }
  }

  void WriteSigns(int lane) const {
    // Moves bit j of a nibble to the lowest bit of byte j.
    const auto spread = [](uint32_t nibble) { return nibble * 0x00204081 & 0x01010101; };
    std::array<uint32_t, 4> words = {};
    for (int chunk = 0; chunk < 4; ++chunk) {
      for (int i = 0; i < 4; ++i) {
        const uint32_t signs = rows_[i * 8 + lane / 4].signs[RunOf(lane, chunk)];
        words[chunk] |= (spread(signs & 15) << 1 | spread(signs >> 4)) << (6 - 2 * i);
      }
    }
    std::byte* target = strip_ + layout_.signs;
    if (encoding_.sign_bits() == 8) {
      StoreAt(target + 3 * 128 + 4 * lane, words[3]);
    } else {
      StoreAt(target + 3 * 128 + 2 * lane, static_cast<uint16_t>(words[3] >> 16));
      const std::array spares = {words[3] >> 1, words[3] >> 8, words[3] >> 9};
      for (int chunk = 0; chunk < 3; ++chunk)
        words[chunk] = (words[chunk] & ~kParityMask) | (spares[chunk] & kParityMask);
    }
    for (int chunk = 0; chunk < 3; ++chunk) StoreAt(target + chunk * 128 + 4 * lane, words[chunk]);
  }

  void WriteScales(int index) const {
    const BlockRow& row = rows_[index];
    const int first_group = first_input_ / encoding_.group_inputs;
    if (encoding_.scales == ScaleKind::kHalf) {
      for (int group = 0; group < layout_.groups; ++group) {
        std::byte* plane = strip_ + layout_.fields + group * kPlaneBytes + 2 * index;
        StoreAt(plane, row.scales[first_group + group]);
        if (encoding_.has_mins)
          StoreAt(plane + layout_.groups * kPlaneBytes, row.mins[first_group + group]);
      }
      return;
    }
    if (encoding_.has_super_scales()) {
      std::byte* plane = strip_ + layout_.scales + 2 * index;
      StoreAt(plane, row.super_scales[first_input_ / kSuperInputs]);
      if (encoding_.has_mins)
        StoreAt(plane + kPlaneBytes, row.super_mins[first_input_ / kSuperInputs]);
    }
    uint64_t stream = 0;
    for (int group = 0; group < layout_.groups; ++group) {
      uint64_t fields = row.scales[first_group + group];
      if (encoding_.codes == CodeKind::kIq1S)
        fields |= row.grid_codes[(first_group + group) * 4] >> 11 << 3;
      if (encoding_.has_mins)
        fields |= uint64_t{row.mins[first_group + group]} << (layout_.groups * layout_.field_bits);
      stream |= fields << (group * layout_.field_bits);
    }
    std::byte* plane = strip_ + layout_.fields;
    for (int i = 0; i < layout_.field_bytes / 2; ++i, plane += kPlaneBytes, stream >>= 16)
      StoreAt(plane + 2 * index, static_cast<uint16_t>(stream));
    if (layout_.field_bytes % 2 != 0) StoreAt(plane + index, static_cast<uint8_t>(stream));
  }

  const BlockStrip layout_;
  const BlockEncoding encoding_;
  std::span<const BlockRow> rows_;
  int first_input_ = 0;
  std::byte* strip_ = nullptr;
};

}  // namespace

void WriteBlockTiles(const BlockMatrix& source, int first_output, const TiledMatrix& shape,
                     std::span<std::byte* const> targets) {
  SPILLWAY_CHECK(shape.encoding == TileEncodingOf(source.encoding));
  SPILLWAY_CHECK(targets.size() == 1 || shape.inputs % kSuperInputs == 0);
  const int inputs = shape.inputs * static_cast<int>(targets.size());
  std::vector rows(kTileOutputs, BlockRow(source.encoding, std::max(inputs, source.inputs)));
  const int outputs = std::min(shape.outputs, source.outputs - first_output);
  StripWriter writer(shape.encoding.block, rows);
  // Each tile overwrites the unused end of the one before it.
  for (int tile = 0; tile < shape.tiles(); ++tile) {
    for (int i = 0, output = tile * kTileOutputs; i < kTileOutputs; ++i, ++output) {
      if (output < outputs) {
        source.read_row(first_output + output, rows[i]);
      } else {
        rows[i].Clear();
      }
    }
    for (int target = 0; target < std::ssize(targets); ++target) {
      for (int strip = 0; strip < shape.strips_per_tile(); ++strip) {
        writer.Write(target * shape.inputs + strip * shape.strip_inputs(),
                     targets[target] + shape.offset(tile, strip));
      }
    }
  }
}

}  // namespace spillway
