// Random blocks of GGUF's types. Codes are uniform, and sub-scales lie in the upper half of their
// range, as a quantizer leaves them.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "kernels/api/blocks/codebook.h"
#include "server/cli/bench/random/random_gguf.h"
#include "server/cli/bench/random/random_tensors.h"

namespace spillway {
namespace {

// Blocks are made this many at a time. A multiple of 4, so that each batch starts at a whole word.
constexpr size_t kBatchBlocks = 64;
constexpr size_t kLargestBlockBytes = 210;

struct BlockRecipe {
  void (*shape_sub_scales)(uint8_t* block) = nullptr;
  size_t scale_offset = 0;
  float power = 0;            // the mean square of the weights when the block's scale is 1
  float middle_code = 0;      // with one, a min follows the scale and centres the codes
  bool signed_scale = false;  // cancels the mean of codes that have one more negative value
};

// Of `count` equally likely numbers.
constexpr float MeanSquare(float first, float step, int count) {
  const float mean = first + step * static_cast<float>(count - 1) / 2;
  return mean * mean + step * step * static_cast<float>(count * count - 1) / 12;
}

float GridPower(CodeKind kind, int entry_values) {
  const Codebook& book = CodebookOf(kind);
  float sum = 0;
  for (const uint32_t entry : GridEntries().subspan(book.first_entry, book.entry_count)) {
    for (int i = 0; i < entry_values; ++i) {
      const float value = book.values[entry >> 4 * i & 15];
      sum += value * value;
    }
  }
  return sum / static_cast<float>(book.entry_count * entry_values);
}

// Q4_K and Q5_K: scales from 32 to 63, and each group's min equal to its scale.
void ShapeScalesAndMins(uint8_t* block) {
  for (int i = 4; i < 8; ++i) {
    block[i] |= 0xA0;
    block[i + 4] = block[i];
    block[i + 8] = (block[i + 8] & 15) * 0x11;
  }
}

// Q6_K: from 64 to 127, or from -65 to -128.
void ShapeSignedScales(uint8_t* block) {
  for (int i = 192; i < 208; ++i) block[i] = (block[i] & 0xBF) | (~block[i] >> 1 & 0x40);
}

// The IQ types: nibbles that stand for the odd numbers from 17 to 31.
template <int kFirstByte, int kEndByte>
void ShapeOddScales(uint8_t* block) {
  for (int i = kFirstByte; i < kEndByte; ++i) block[i] |= 0x88;
}

BlockRecipe RecipeOf(const GgmlType& type) {
  static const float kIq2Power = GridPower(CodeKind::kIq2S, 8) * MeanSquare(17, 2, 8);
  static const float kIq3Power = GridPower(CodeKind::kIq3S, 4) * MeanSquare(17, 2, 8);
  constexpr float kScalesPower = MeanSquare(32, 1, 32);
  if (type.name == "IQ2_S") return {ShapeOddScales<74, 82>, 0, kIq2Power};
  if (type.name == "IQ3_S") return {ShapeOddScales<106, 110>, 0, kIq3Power};
  if (type.name == "Q4_K") {
    return {ShapeScalesAndMins, 0, kScalesPower * UniformCodeVariance(4), 7.5F};
  }
  if (type.name == "Q5_K") {
    return {ShapeScalesAndMins, 0, kScalesPower * UniformCodeVariance(5), 15.5F};
  }
  if (type.name == "Q6_K") {
    return {ShapeSignedScales, 208, MeanSquare(64.5F, 1, 64) * MeanSquare(-32, 1, 64)};
  }
  SPILLWAY_CHECK(type.name == "Q8_0");
  return {.power = MeanSquare(-128, 1, 256), .signed_scale = true};
}

void PutHalf(float value, uint8_t* target) {
  const uint16_t half = FloatToHalf(value);
  std::memcpy(target, &half, sizeof(half));
}

// Calls `finish` with the index and the bytes of each random block.
template <typename Finish>
TensorToWrite::Fill FinishedBlocks(const GgmlType& type, uint64_t seed, float deviation,
                                   Finish finish) {
  const BlockRecipe recipe = RecipeOf(type);
  // A scale and its min, for each value of a random nibble.
  std::array<std::array<uint16_t, 2>, 16> levels{};
  for (size_t level = 0; level < levels.size(); ++level) {
    const float spread = kScaleSpread * (static_cast<float>(level) / 8 - 15.0F / 16);
    const float sign = recipe.signed_scale && level % 2 == 1 ? -1 : 1;
    const uint16_t scale =
        FloatToHalf(sign * deviation * (1 + spread) / std::sqrt(recipe.power * kScalePower));
    levels[level] = {scale, FloatToHalf(HalfToFloat(scale) * recipe.middle_code)};
  }
  const size_t block_bytes = type.block_bytes;
  return [=, random = UniformCodes(seed)](size_t offset, std::span<std::byte> piece) {
    alignas(8) std::array<uint8_t, kBatchBlocks * kLargestBlockBytes> buffer;
    const std::span batch = std::span(buffer).first(kBatchBlocks * block_bytes);
    for (size_t done = 0; done < piece.size();) {
      const size_t skipped = (offset + done) % batch.size();
      const size_t start = offset + done - skipped;
      random(start, std::as_writable_bytes(batch));
      for (size_t i = 0; i < kBatchBlocks; ++i) {
        uint8_t* block = &batch[i * block_bytes];
        uint8_t* scale = block + recipe.scale_offset;
        std::memcpy(scale, levels[*scale & 15].data(), recipe.middle_code == 0 ? 2 : 4);
        if (recipe.shape_sub_scales != nullptr) recipe.shape_sub_scales(block);
        finish(start / block_bytes + i, block);
      }
      const size_t count = std::min(batch.size() - skipped, piece.size() - done);
      std::memcpy(&piece[done], &batch[skipped], count);
      done += count;
    }
  };
}

// A code of 12 is 4.5 above the middle, and has a sub-scale of 48.
void StartQ4KWithOne(uint8_t* block) {
  constexpr float kScale = 1 / (4.5F * 48);
  PutHalf(kScale, block);
  PutHalf(7.5F * kScale, block + 2);
  block[4] = block[8] = (block[4] & 0xC0) | 48;
  block[16] = (block[16] & 0xF0) | 12;
}

// A grid entry that starts with 7, no sign, and a sub-scale of 27.
void StartIq3SWithOne(uint8_t* block) {
  static const auto kIndex = [] {
    const Codebook& book = CodebookOf(CodeKind::kIq3S);
    int index = 0;
    while (book.values[GridEntries()[book.first_entry + index] & 15] != 7) ++index;
    return index;
  }();
  PutHalf(1.0F / (7 * 27), block);
  block[2] = kIndex & 0xFF;
  block[66] = (block[66] & 0xFE) | kIndex >> 8;
  block[74] &= 0xFE;
  block[106] = (block[106] & 0xF0) | 13;
}

}  // namespace

TensorToWrite::Fill RandomGgufBlocks(const GgmlType& type, uint64_t seed, float deviation) {
  return FinishedBlocks(type, seed, deviation, [](size_t, uint8_t*) {});
}

TensorToWrite::Fill GgufRowsStartingWithOne(const GgmlType& type, uint64_t seed, int row_values) {
  SPILLWAY_CHECK(type.name == "Q4_K" || type.name == "IQ3_S");
  const auto start_with_one = type.name == "Q4_K" ? StartQ4KWithOne : StartIq3SWithOne;
  const size_t row_blocks = row_values / type.block_values;
  return FinishedBlocks(type, seed, 1, [=](size_t index, uint8_t* block) {
    if (index % row_blocks == 0) start_with_one(block);
  });
}

}  // namespace spillway
