#include "server/cli/bench/random/random_tensors.h"

#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <utility>

#include "base/sizes.h"

namespace spillway {
namespace {

constexpr uint64_t kLowNibbleBits = 0x1111111111111111;
constexpr uint64_t kLowByteBits = 0x0101010101010101;

// SplitMix64, which can start at any place in its stream.
uint64_t RandomWord(uint64_t seed, uint64_t index) {
  uint64_t word = seed + (index + 1) * 0x9E3779B97F4A7C15;
  word = (word ^ (word >> 30)) * 0xBF58476D1CE4E5B9;
  word = (word ^ (word >> 27)) * 0x94D049BB133111EB;
  return word ^ (word >> 31);
}

// Fills each 8 bytes with `shape` of a random word.
template <typename Shape>
TensorToWrite::Fill ShapedWords(uint64_t seed, Shape shape) {
  return [seed, shape](size_t offset, std::span<std::byte> piece) {
    const size_t whole_words = piece.size() / 8;
    for (size_t i = 0; i < whole_words; ++i) {
      const uint64_t word = shape(RandomWord(seed, offset / 8 + i));
      std::memcpy(piece.data() + 8 * i, &word, 8);
    }
    const uint64_t last = shape(RandomWord(seed, offset / 8 + whole_words));
    std::memcpy(piece.data() + 8 * whole_words, &last, piece.size() % 8);
  };
}

std::vector<int32_t> GroupsInOrder(int inputs, int group_size) {
  std::vector<int32_t> groups(inputs);
  for (int input = 0; input < inputs; ++input) groups[input] = input / group_size;
  return groups;
}

void CopyPiece(const std::vector<int32_t>& values, size_t offset, std::span<std::byte> piece) {
  std::memcpy(piece.data(), std::as_bytes(std::span(values)).data() + offset, piece.size());
}

}  // namespace

uint64_t DeriveSeed(uint64_t seed, std::string_view name) {
  for (const char letter : name) seed = RandomWord(seed, static_cast<unsigned char>(letter));
  return seed;
}

// By Box and Muller's transform; std::normal_distribution differs between standard libraries.
std::vector<float> NormalValues(uint64_t seed, int count, float deviation) {
  const auto uniform = [seed](uint64_t index) {
    return static_cast<double>((RandomWord(seed, index) >> 11) + 1) * 0x1p-53;
  };
  std::vector<float> values(count);
  for (size_t i = 0; i < values.size(); ++i) {
    const double radius = deviation * std::sqrt(-2 * std::log(uniform(2 * i)));
    values[i] = static_cast<float>(radius * std::cos(2 * std::numbers::pi * uniform(2 * i + 1)));
  }
  return values;
}

TensorToWrite::Fill UniformHalves(uint64_t seed, float min, float max) {
  std::array<uint16_t, 256> levels{};
  for (size_t level = 0; level < levels.size(); ++level) {
    levels[level] = FloatToHalf(min + (max - min) * static_cast<float>(level) / 255);
  }
  return ShapedWords(seed, [levels](uint64_t word) {
    const auto half = [&](int shift) { return uint64_t{levels[(word >> shift) & 0xFF]} << shift; };
    return half(0) | half(16) | half(32) | half(48);
  });
}

TensorToWrite::Fill Widened(TensorToWrite::Fill halves, std::function<float(float)> convert) {
  return [halves = std::move(halves), convert = std::move(convert)](size_t offset,
                                                                    std::span<std::byte> piece) {
    const size_t skipped = offset / sizeof(float) % 4;  // the halves start at a whole word too
    std::vector<uint16_t> source(skipped + piece.size() / sizeof(float));
    halves(offset / 2 - skipped * sizeof(uint16_t), std::as_writable_bytes(std::span(source)));
    for (size_t i = skipped; i < source.size(); ++i) {
      const float value = convert(HalfToFloat(source[i]));
      std::memcpy(&piece[(i - skipped) * sizeof(value)], &value, sizeof(value));
    }
  };
}

TensorToWrite WithFirstColumn(TensorToWrite tensor, std::vector<float> values) {
  const size_t row_bytes = tensor.shape.back() * sizeof(uint16_t);
  tensor.fill = [fill = std::move(tensor.fill), values = std::move(values), row_bytes](
                    size_t offset, std::span<std::byte> piece) {
    fill(offset, piece);
    for (size_t row = CeilDiv(offset, row_bytes); row * row_bytes < offset + piece.size(); ++row) {
      const uint16_t half = FloatToHalf(values[row % values.size()]);
      std::memcpy(&piece[row * row_bytes - offset], &half, sizeof(half));
    }
  };
  return tensor;
}

TensorToWrite::Fill Fp8Weights(uint64_t seed) {
  return ShapedWords(
      seed, [](uint64_t word) { return (word & 0x9F * kLowByteBits) + 0x58 * kLowByteBits; });
}

TensorToWrite::Fill Fp8Scales(uint64_t seed) {
  return ShapedWords(
      seed, [](uint64_t word) { return (word & 0x07 * kLowByteBits) + 0x70 * kLowByteBits; });
}

TensorToWrite::Fill UniformCodes(uint64_t seed) {
  return ShapedWords(seed, [](uint64_t word) { return word; });
}

TensorToWrite::Fill NibblesAboutEight(uint64_t seed) {
  return ShapedWords(seed, [](uint64_t word) {
    const uint64_t is_zero = ~(word | word >> 1 | word >> 2 | word >> 3) & kLowNibbleBits;
    return word | is_zero << 3;
  });
}

TensorToWrite::Fill Sevens() {
  return ShapedWords(0, [](uint64_t) { return 7 * kLowNibbleBits; });
}

TensorToWrite::Fill SevensAndEights(uint64_t seed) {
  return ShapedWords(seed,
                     [](uint64_t word) { return 7 * kLowNibbleBits + (word & kLowNibbleBits); });
}

TensorToWrite::Fill MiddleZerosLessOne(uint64_t seed, int bits) {
  // Fields of 2, 3 or 8 bits line up with the bytes again after three of them.
  uint32_t lowest_bits = 0;
  for (int bit = 0; bit < 24; bit += bits) lowest_bits |= 1U << bit;
  const uint32_t even_fields = lowest_bits * ((1U << (bits - 1)) - 2);
  return [=, random = UniformCodes(seed)](size_t offset, std::span<std::byte> piece) {
    random(offset, piece);
    for (size_t i = 0; i < piece.size(); ++i) {
      const size_t shift = (offset + i) % 3 * 8;
      piece[i] &= static_cast<std::byte>(lowest_bits >> shift);
      piece[i] |= static_cast<std::byte>(even_fields >> shift);
    }
  };
}

TensorToWrite::Fill FixedBytes(std::string bytes) {
  return [bytes = std::move(bytes)](size_t offset, std::span<std::byte> piece) {
    std::memcpy(piece.data(), bytes.data() + offset, piece.size());
  };
}

TensorToWrite::Fill OrderedGroups(int inputs, int group_size) {
  return [=](size_t offset, std::span<std::byte> piece) {
    CopyPiece(GroupsInOrder(inputs, group_size), offset, piece);
  };
}

TensorToWrite::Fill ShuffledGroups(uint64_t seed, int inputs, int group_size) {
  return [=](size_t offset, std::span<std::byte> piece) {
    std::vector<int32_t> groups = GroupsInOrder(inputs, group_size);
    // std::shuffle differs between standard libraries.
    for (size_t count = groups.size(); count > 1; --count) {
      std::swap(groups[count - 1], groups[RandomWord(seed, count) % count]);
    }
    CopyPiece(groups, offset, piece);
  };
}

}  // namespace spillway
