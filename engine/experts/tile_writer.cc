#include "engine/experts/tile_writer.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "engine/experts/code_shuffles.h"
#include "kernels/api/status.h"

namespace spillway {
namespace {

// The targets as one matrix.
class TileGrid {
 public:
  TileGrid(const TileSource& source, const TiledMatrix& block, std::span<std::byte* const> targets)
      : block_(block),
        targets_(targets),
        input_blocks_(static_cast<int>(source.columns.size()) / block.inputs) {
    SPILLWAY_CHECK(input_blocks_ == 1 || block.inputs % block.strip_inputs() == 0);
  }

  [[nodiscard]] int strips() const { return block_.strips_per_tile() * input_blocks_; }
  [[nodiscard]] int tiles() const {
    return block_.tiles() * static_cast<int>(targets_.size()) / input_blocks_;
  }
  [[nodiscard]] std::byte* Strip(int tile, int strip) const {
    const int strips = block_.strips_per_tile();
    return targets_[tile / block_.tiles() + strip / strips] +
           block_.offset(tile % block_.tiles(), strip % strips);
  }

 private:
  TiledMatrix block_;
  std::span<std::byte* const> targets_;
  int input_blocks_;
};

// Works a strip of all tiles at a time, since the source's rows run across its outputs.
class CodeWriter {
 public:
  CodeWriter(const TileSource& source, const TiledMatrix& block, const TileGrid& grid)
      : source_(source),
        block_(block),
        grid_(grid),
        stride_(grid.tiles() * kTileOutputs + kRowGap),
        codes_(kStripRows * stride_, MiddleCodes(block.encoding.bits)),
        sets_(block.scale_sets() * stride_),
        words_(OutputsOf(*source.parts[0])),
        offsets_(words_.size()),
        narrowed_(2 * words_.size()) {}

  void WriteStrip(int strip) {
    const int first = strip * block_.strip_inputs();
    for (size_t part = 0; part < source_.parts.size(); ++part) {
      const auto& matrix = std::get<QuantizedMatrix>(*source_.parts[part]);
      SPILLWAY_CHECK(matrix.bits <= block_.encoding.bits && matrix.axis == GroupAxis::kInputs);
      const int per_word = 32 / block_.encoding.bits;
      for (int row = 0; row < kStripRows; ++row) {
        const auto inputs = Columns(first + row * per_word, per_word);
        Select(GatherCodeRow(matrix, inputs, block_.encoding.bits, words_.data()),
               &codes_[row * stride_ + part]);
      }
      for (int set = 0; set < block_.scale_sets(); ++set) {
        MakeScaleRow(matrix, first + set * block_.encoding.set_inputs);
        Select(words_.data(), &sets_[set * stride_ + part]);
      }
    }
    for (int tile = 0; tile < grid_.tiles(); ++tile) WriteTile(tile, grid_.Strip(tile, strip));
  }

 private:
  static constexpr int kStripRows = 4 * kQuarterRows;
  static constexpr int kRowGap = 16;  // keeps the rows out of each other's cache sets

  [[nodiscard]] std::span<const int32_t> Columns(size_t first, size_t count) const {
    const auto rest = source_.columns.subspan(std::min(first, source_.columns.size()));
    return rest.first(std::min(count, rest.size()));
  }

  // Padding is never written, so it keeps its first value.
  void Select(const uint32_t* words, uint32_t* target) const {
    const size_t parts = source_.parts.size();
    for (const int32_t row : source_.rows) {
      if (row != kPaddingIndex) *target = words[row];
      target += parts;
    }
  }

  void MakeScaleRow(const QuantizedMatrix& matrix, int place) {
    if (place >= matrix.inputs) return std::fill(words_.begin(), words_.end(), 0);
    const size_t outputs = words_.size();
    const size_t first = place / matrix.group_size * outputs;
    const auto middle = static_cast<float>(1 << (matrix.bits - 1));
    for (size_t n = 0; n < outputs; ++n) {
      offsets_[n] = (middle - matrix.zeros[first + n]) * matrix.scales[first + n];
    }
    FromFloats(&matrix.scales[first], outputs, block_.dtype, narrowed_.data());
    FromFloats(offsets_.data(), outputs, block_.dtype, &narrowed_[outputs]);
    for (size_t n = 0; n < outputs; ++n) {
      words_[n] = narrowed_[n] | uint32_t{narrowed_[outputs + n]} << 16;
    }
  }

  void WriteTile(int tile, std::byte* target) const {
    for (int row = 0; row < kStripRows; row += kQuarterRows, target += kQuarterBytes) {
      InterleaveQuarter(&codes_[row * stride_ + tile * kTileOutputs], stride_, block_.encoding.bits,
                        target);
    }
    for (int set = 0; set < block_.scale_sets(); ++set) {
      const uint32_t* words = &sets_[set * stride_ + tile * kTileOutputs];
      for (int i = 0; i < kTileOutputs; ++i, target += sizeof(uint32_t)) {
        std::memcpy(target, &words[i % 4 * 8 + i / 4], sizeof(uint32_t));
      }
    }
  }

  const TileSource& source_;
  const TiledMatrix& block_;
  const TileGrid& grid_;
  size_t stride_;
  std::vector<uint32_t> codes_;  // [row][output]
  std::vector<uint32_t> sets_;   // [set][output]
  // One row of one part, in its own order.
  std::vector<uint32_t> words_;
  std::vector<float> offsets_;
  std::vector<uint16_t> narrowed_;
};

// `pairs` are one output's 16-bit values.
void ScatterPairs(std::span<const uint32_t> pairs, int output, const TileGrid& grid) {
  constexpr int kStripPairs = 16;
  const int n = output % kTileOutputs;
  const int first_byte = n / 16 * kQuarterBytes + n % 8 * 64 + n / 8 % 2 * 4;
  for (size_t strip = 0; strip < pairs.size() / kStripPairs; ++strip) {
    std::byte* target = grid.Strip(output / kTileOutputs, static_cast<int>(strip)) + first_byte;
#pragma GCC unroll 16
    for (int i = 0; i < kStripPairs; ++i) {
      std::memcpy(target + i / 8 * 2 * kQuarterBytes + i % 4 * 16 + i / 4 % 2 * 8,
                  &pairs[strip * kStripPairs + i], sizeof(uint32_t));
    }
  }
}

void WriteValues(const TileSource& source, const TiledMatrix& block, const TileGrid& grid) {
  std::vector<float> decoded(InputsOf(*source.parts[0]));
  std::vector<float> ordered(static_cast<size_t>(grid.strips()) * block.strip_inputs());
  std::vector<uint32_t> pairs(ordered.size() / 2);
  for (int output = 0; output < grid.tiles() * kTileOutputs; ++output) {
    const size_t n = output / source.parts.size();
    if (n < source.rows.size() && source.rows[n] != kPaddingIndex) {
      DecodeRow(*source.parts[output % source.parts.size()], source.rows[n], decoded.data());
      std::ranges::transform(source.columns, ordered.begin(), [&](int32_t column) {
        return column == kPaddingIndex ? 0.0F : decoded[column];
      });
      FromFloats(ordered.data(), ordered.size(), block.dtype, pairs.data());
    } else {
      std::ranges::fill(pairs, 0);
    }
    ScatterPairs(pairs, output, grid);
  }
}

}  // namespace

void WriteTiles(const TileSource& source, const TiledMatrix& block,
                std::span<std::byte* const> targets) {
  const TileGrid grid(source, block, targets);
  if (block.encoding.bits == 16) return WriteValues(source, block, grid);
  CodeWriter writer(source, block, grid);
  for (int strip = 0; strip < grid.strips(); ++strip) writer.WriteStrip(strip);
}

}  // namespace spillway
