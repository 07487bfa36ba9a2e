#include "kernels/cpu/experts/tile_writer.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include "base/status.h"
#include "kernels/cpu/matmul/code_shuffles.h"

namespace spillway {
namespace {

// Addresses all of the targets as if they were one matrix.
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
    return Target(tile, strip) +
           block_.offset(tile % block_.tiles(), strip % block_.strips_per_tile());
  }
  [[nodiscard]] std::byte* Scales(int tile, int strip) const {
    return Target(tile, strip) +
           block_.scales_offset(tile % block_.tiles(), strip % block_.strips_per_tile());
  }

 private:
  [[nodiscard]] std::byte* Target(int tile, int strip) const {
    return targets_[tile / block_.tiles() + strip / block_.strips_per_tile()];
  }

  TiledMatrix block_;
  std::span<std::byte* const> targets_;
  int input_blocks_;
};

// Writes one strip of every tile at a time, since the source's rows run across its outputs.
class CodeWriter {
 public:
  CodeWriter(const TileSource& source, const TiledMatrix& block, const TileGrid& grid)
      : source_(source),
        block_(block),
        grid_(grid),
        stride_(grid.tiles() * kTileOutputs + kRowGap),
        codes_(kStripRows * stride_, MiddleCodes(block.encoding.bits)),
        sets_(StripSets() * stride_),
        words_(OutputsOf(*source.parts[0])),
        values_(2 * words_.size()),
        narrowed_(2 * words_.size()) {}

  void WriteStrip(int strip) {
    const int first = strip * block_.strip_inputs();
    for (size_t part = 0; part < source_.parts.size(); ++part) {
      const auto& matrix = std::get<QuantizedMatrix>(*source_.parts[part]);
      SPILLWAY_CHECK(matrix.bits <= block_.encoding.bits);
      SPILLWAY_CHECK((matrix.axis == GroupAxis::kInputs) == (StripSets() > 0));
      const int per_word = 32 / block_.field_bits();
      for (int row = 0; row < kStripRows; ++row) {
        const auto inputs = Columns(first + row * per_word, per_word);
        Select(GatherCodeRow(matrix, inputs, block_.encoding.bits, words_.data()),
               &codes_[row * stride_ + part]);
      }
      for (int set = 0; set < StripSets(); ++set) {
        MakeScaleRow(matrix, first + set * block_.encoding.set_inputs);
        Select(words_.data(), &sets_[set * stride_ + part]);
      }
    }
    for (int tile = 0; tile < grid_.tiles(); ++tile) WriteTile(tile, grid_.Strip(tile, strip));
  }

 private:
  static constexpr int kStripRows = 4 * kPieceRows;
  static constexpr int kRowGap = 16;  // keeps the rows out of each other's cache sets

  [[nodiscard]] int StripSets() const {
    return block_.encoding.output_group == 0 ? block_.scale_sets() : 0;
  }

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
    if (matrix.input_order.empty()) place = source_.columns[place];
    const size_t outputs = words_.size();
    const size_t first = place / matrix.group_size * outputs;
    const auto middle = static_cast<float>(1 << (matrix.bits - 1));
    for (size_t n = 0; n < outputs; ++n) {
      values_[n] = matrix.scales[first + n] * source_.factor;
      values_[outputs + n] = (middle - matrix.zeros[first + n]) * values_[n];
    }
    FromFloats(values_.data(), values_.size(), block_.dtype, narrowed_.data());
    for (size_t n = 0; n < outputs; ++n) {
      words_[n] = narrowed_[n] | uint32_t{narrowed_[outputs + n]} << 16;
    }
  }

  void WriteTile(int tile, std::byte* target) const {
    const int bits = block_.encoding.bits;
    std::array<uint32_t, kStripCodeBytes / sizeof(uint32_t)> unfolded;
    std::byte* pieces = bits < 4 ? reinterpret_cast<std::byte*>(unfolded.data()) : target;
    for (int row = 0; row < kStripRows; row += kPieceRows, pieces += kPieceBytes) {
      InterleavePiece(&codes_[row * stride_ + tile * kTileOutputs], stride_, block_.field_bits(),
                      pieces);
    }
    if (bits < 4) FoldPieces(unfolded, bits, target);
    target += block_.code_bytes();
    for (int set = 0; set < StripSets(); ++set) {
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
  std::vector<float> values_;  // scales, then offsets
  std::vector<uint16_t> narrowed_;
};

// One group's scales and offsets for every input, as its halves of consecutive sets.
void ListGroupValues(const TileSource& source, const QuantizedMatrix& matrix, int group,
                     std::span<float> values) {
  const size_t first = static_cast<size_t>(group) * matrix.inputs;
  const auto middle = static_cast<float>(1 << (matrix.bits - 1));
  for (size_t k = 0; k < source.columns.size(); ++k) {
    if (source.columns[k] == kPaddingIndex) continue;
    const size_t entry = first + source.columns[k];
    float* scale = &values[k / kStepInputs * 32 + k % 8 / 2 * 8 + k % 16 / 8 * 2 + k % 2];
    scale[0] = matrix.scales[entry] * source.factor;
    scale[4] = (middle - matrix.zeros[entry]) * scale[0];
  }
}

void WriteOutputGroupScales(const TileSource& source, const TiledMatrix& block,
                            const TileGrid& grid) {
  constexpr int kValues = 2 * kStepInputs;  // of one group in one set
  std::vector<float> values(static_cast<size_t>(grid.strips()) * block.scale_sets() * kValues);
  const int pair_tiles = 2 * block.encoding.output_group / kTileOutputs;
  for (int group = 0; group < grid.tiles() / pair_tiles * 2; ++group) {
    const int tile = group / 2 * pair_tiles;
    const size_t row = tile * kTileOutputs + group % 2;
    const auto& matrix = std::get<QuantizedMatrix>(*source.parts[row % source.parts.size()]);
    if (const int output = source.rows[row / source.parts.size()]; output == kPaddingIndex) {
      std::ranges::fill(values, 0);
    } else {
      ListGroupValues(source, matrix, output % matrix.groups(), values);
    }
    const float* next = values.data();
    for (int strip = 0; strip < grid.strips(); ++strip) {
      std::byte* sets = grid.Scales(tile, strip) + group % 2 * kScaleSetBytes / 2;
      for (int set = 0; set < block.scale_sets(); ++set, next += kValues) {
        FromFloats(next, kValues, block.dtype, sets + set * kScaleSetBytes);
      }
    }
  }
}

std::vector<int32_t> RowsInTileOrder(const TileSource& source, const TiledMatrix& block) {
  const auto parts = static_cast<int>(source.parts.size());
  std::vector<int32_t> rows(source.rows.size());
  for (int i = 0; i < std::ssize(rows); ++i) {
    const int row = i * parts % block.outputs;
    rows[i] = source.rows[i + (block.OutputOf(row) - row) / parts];
  }
  return rows;
}

// `pairs` are one output's 16-bit values.
void ScatterPairs(std::span<const uint32_t> pairs, int output, const TileGrid& grid) {
  constexpr int kStripPairs = 16;
  const int n = output % kTileOutputs;
  const int first_byte = n / 16 * kPieceBytes + n % 8 * 64 + n / 8 % 2 * 4;
  for (size_t strip = 0; strip < pairs.size() / kStripPairs; ++strip) {
    std::byte* target = grid.Strip(output / kTileOutputs, static_cast<int>(strip)) + first_byte;
#pragma GCC unroll 16
    for (int i = 0; i < kStripPairs; ++i) {
      std::memcpy(target + i / 8 * 2 * kPieceBytes + i % 4 * 16 + i / 4 % 2 * 8,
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
  const std::vector<int32_t> rows = RowsInTileOrder(source, block);
  const TileSource ordered = {source.parts, rows, source.columns, source.factor};
  CodeWriter writer(ordered, block, grid);
  for (int strip = 0; strip < grid.strips(); ++strip) writer.WriteStrip(strip);
  if (block.encoding.output_group != 0) WriteOutputGroupScales(ordered, block, grid);
}

}  // namespace spillway
