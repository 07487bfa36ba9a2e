#include "engine/formats/gguf/ggml_blocks.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

#include "base/status.h"
#include "engine/formats/block_types.h"

namespace spillway {
namespace {
namespace ggml {

constexpr uint16_t kHalfSign = 0x8000;
constexpr uint16_t kHalfInfinity = 0x7C00;
constexpr uint16_t kHalf256 = 0x5C00;

template <typename T>
T Load(const uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(value));
  return value;
}

uint16_t Half(const uint8_t* bytes) { return Load<uint16_t>(bytes); }

// Sixteen bytes. Shifting them as words is cheaper, and the masks keep them apart.
using Bytes = uint64_t __attribute__((vector_size(16)));
constexpr uint64_t kEachByte = 0x0101010101010101;

void Store(uint8_t* target, Bytes bytes) { std::memcpy(target, &bytes, sizeof(bytes)); }

// Fields `index` to `index + 15` of the usual packing: `bytes` is cut into runs of kRun bytes, and
// each run yields the lowest kBits of every byte, then the next kBits of every byte, and so on.
template <int kBits, int kRun>
Bytes Fields(const uint8_t* bytes, int index) {
  const int pass = index / kRun;
  return Load<Bytes>(bytes + pass / (8 / kBits) * kRun + index % kRun) >>
             (pass % (8 / kBits) * kBits) &
         kEachByte * ((1 << kBits) - 1);
}

// Field `index` of a bit stream whose fields do not straddle bytes.
template <int kBits>
uint8_t Field(const uint8_t* bytes, int index) {
  return bytes[index / (8 / kBits)] >> (index % (8 / kBits) * kBits) & ((1 << kBits) - 1);
}

// Sixteen bits, each in a byte of its own.
Bytes SpreadBits(const uint8_t* bytes) {
  const Bytes picked = Bytes{bytes[0] * kEachByte, bytes[1] * kEachByte} & 0x8040201008040201;
  return (picked + 0x7F * kEachByte) >> 7 & kEachByte;
}

// Stores the codes of block `b`. `sixteen` gives them from an index on.
template <int kValues>
void StoreCodes(BlockRow& row, int b, auto sixteen) {
  uint8_t* codes = row.codes.data() + b * kValues;
#pragma GCC unroll 16
  for (int i = 0; i < kValues; i += 16) Store(codes + i, sixteen(i));
}

// A block of 256 values spans two super-scales.
void StoreTwice(std::vector<uint16_t>& halves, int b, uint16_t half) {
  halves[2 * b] = halves[2 * b + 1] = half;
}

// Each function below unpacks the block at `p`, which is number `b` of its row.

// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL.
template <int kBits, bool kHasMin>
void Small(const uint8_t* p, int b, BlockRow& row) {
  row.scales[b] = Half(p);
  if constexpr (kHasMin) row.mins[b] = Half(p + 2) ^ kHalfSign;
  const uint8_t* rest = p + (kHasMin ? 4 : 2);
  StoreCodes<32>(row, b, [&](int i) {
    if constexpr (kBits == 4) return Fields<4, 16>(rest, i);
    return Fields<4, 16>(rest + 4, i) | SpreadBits(rest + i / 8) << 4;
  });
}

void Q8(const uint8_t* p, int b, BlockRow& row) {
  row.scales[b] = Half(p);
  StoreCodes<32>(row, b, [&](int i) { return Load<Bytes>(p + 2 + i) ^ 0x80 * kEachByte; });
}

void Q1(const uint8_t* p, int b, BlockRow& row) {
  const int size = Half(p) & ~kHalfSign;
  const int twice = size + std::min(size, 0x400);  // shifts a subnormal, or raises the exponent
  row.scales[b] = (Half(p) & kHalfSign) | std::min<int>(twice, std::max<int>(size, kHalfInfinity));
  StoreCodes<128>(row, b, [&](int i) { return SpreadBits(p + 2 + i / 8); });
}

void Q2(const uint8_t* p, int b, BlockRow& row) {
  row.scales[b] = Half(p) ^ kHalfSign;
  const auto spread = [](uint64_t pairs) {
    pairs = (pairs | pairs << 24) & 0x000000FF000000FF;
    pairs = (pairs | pairs << 12) & 0x000F000F000F000F;
    return ~(pairs | pairs << 6) & 3 * kEachByte;
  };
  StoreCodes<64>(row, b, [&](int i) {
    return Bytes{spread(Load<uint16_t>(p + 2 + i / 4)), spread(Load<uint16_t>(p + 4 + i / 4))};
  });
}

void Tq2(const uint8_t* p, int b, BlockRow& row) {
  StoreTwice(row.scales, b, Half(p + 64) ^ kHalfSign);
  StoreCodes<256>(row, b, [&](int i) { return Fields<2, 32>(p, i) ^ 3 * kEachByte; });
}

// A byte is a fraction of 256, whose digits in base 3 are read off by multiplying.
void Tq1(const uint8_t* p, int b, BlockRow& row) {
  StoreTwice(row.scales, b, Half(p + 52));
  std::array<uint8_t, 256> digits;
  uint8_t* next = digits.data();
  const auto read = [&](const uint8_t* bytes, int count, int last_power) {
    for (int power = 1; power <= last_power; power *= 3) {
      for (int i = 0; i < count; ++i) *next++ = static_cast<uint8_t>(bytes[i] * power) * 3 >> 8;
    }
  };
  read(p, 32, 81);
  read(p + 32, 16, 81);
  read(p + 48, 4, 27);
  for (int run = 0; run < 32; ++run) {
    int code = 0;
    for (int i = 7; i >= 0; --i) code = 3 * code + digits[8 * run + i];
    row.grid_codes[32 * b + run] = code;
  }
}

void Q2K(const uint8_t* p, int b, BlockRow& row) {
  StoreTwice(row.super_scales, b, Half(p + 80));
  StoreTwice(row.super_mins, b, Half(p + 82));
  for (int g = 0; g < 16; ++g) {
    row.scales[16 * b + g] = p[g] & 15;
    row.mins[16 * b + g] = p[g] >> 4;
  }
  StoreCodes<256>(row, b, [&](int i) { return Fields<2, 32>(p + 16, i); });
}

void Q3K(const uint8_t* p, int b, BlockRow& row) {
  StoreTwice(row.super_scales, b, Half(p + 108));
  for (int g = 0; g < 16; ++g) {
    row.scales[16 * b + g] =
        (p[96 + g % 8] >> (g / 8 * 4) & 15) | (p[104 + g % 4] >> (g / 4 * 2) & 3) << 4;
  }
  StoreCodes<256>(row, b,
                  [&](int i) { return Fields<2, 32>(p + 32, i) | Fields<1, 32>(p, i) << 2; });
}

// Q4_K and Q5_K.
template <int kBits>
void WithMinsK(const uint8_t* p, int b, BlockRow& row) {
  StoreTwice(row.super_scales, b, Half(p));
  StoreTwice(row.super_mins, b, Half(p + 2));
  for (int g = 0; g < 4; ++g) {
    const int scale = p[4 + g], min = p[8 + g], both = p[12 + g];
    row.scales[8 * b + g] = scale & 63;
    row.mins[8 * b + g] = min & 63;
    row.scales[8 * b + 4 + g] = (both & 15) | scale >> 6 << 4;
    row.mins[8 * b + 4 + g] = both >> 4 | min >> 6 << 4;
  }
  StoreCodes<256>(row, b, [&](int i) {
    if constexpr (kBits == 4) return Fields<4, 32>(p + 16, i);
    return Fields<4, 32>(p + 48, i) | Fields<1, 32>(p + 16, i) << 4;
  });
}

void Q6K(const uint8_t* p, int b, BlockRow& row) {
  StoreTwice(row.super_scales, b, Half(p + 208));
  for (int g = 0; g < 16; ++g) row.scales[16 * b + g] = p[192 + g] ^ 0x80;
  StoreCodes<256>(row, b,
                  [&](int i) { return Fields<4, 64>(p, i) | Fields<2, 32>(p + 128, i) << 4; });
}

void Iq4Xs(const uint8_t* p, int b, BlockRow& row) {
  StoreTwice(row.super_scales, b, Half(p));
  for (int g = 0; g < 8; ++g) row.scales[8 * b + g] = Field<4>(p + 4, g) | Field<2>(p + 2, g) << 4;
  StoreCodes<256>(row, b, [&](int i) { return Fields<4, 16>(p + 8, i); });
}

// The eighth sign makes the number of minus signs even.
constexpr auto kEvenSigns = [] {
  std::array<uint8_t, 128> signs = {};
  for (unsigned i = 0; i < signs.size(); ++i) signs[i] = i | (std::popcount(i) & 1) << 7;
  return signs;
}();

// A word holds a group's four runs of seven signs, and then its scale.
void StoreSignsAndScale(uint32_t word, int group, BlockRow& row) {
  row.scales[group] = word >> 28;
  for (int run = 0; run < 4; ++run)
    row.signs[4 * group + run] = kEvenSigns[word >> (7 * run) & 127];
}

void Iq2Xxs(const uint8_t* p, int b, BlockRow& row) {
  StoreTwice(row.super_scales, b, Half(p));
  for (int g = 0; g < 8; ++g) {
    std::copy_n(p + 2 + 8 * g, 4, &row.grid_codes[32 * b + 4 * g]);
    StoreSignsAndScale(Load<uint32_t>(p + 6 + 8 * g), 8 * b + g, row);
  }
}

void Iq2Xs(const uint8_t* p, int b, BlockRow& row) {
  StoreTwice(row.super_scales, b, Half(p));
  for (int run = 0; run < 32; ++run) {
    const auto both = Load<uint16_t>(p + 2 + 2 * run);
    row.grid_codes[32 * b + run] = both & 511;
    row.signs[32 * b + run] = kEvenSigns[both >> 9];
  }
  for (int g = 0; g < 16; ++g) row.scales[16 * b + g] = Field<4>(p + 66, g);
}

void Iq2S(const uint8_t* p, int b, BlockRow& row) {
  StoreTwice(row.super_scales, b, Half(p));
  for (int i = 0; i < 32; ++i) row.grid_codes[32 * b + i] = p[2 + i] | Field<2>(p + 66, i) << 8;
  std::copy_n(p + 34, 32, &row.signs[32 * b]);
  for (int g = 0; g < 16; ++g) row.scales[16 * b + g] = Field<4>(p + 74, g);
}

void Iq3Xxs(const uint8_t* p, int b, BlockRow& row) {
  StoreTwice(row.super_scales, b, Half(p));
  std::copy_n(p + 2, 64, &row.grid_codes[64 * b]);
  for (int g = 0; g < 8; ++g) StoreSignsAndScale(Load<uint32_t>(p + 66 + 4 * g), 8 * b + g, row);
}

void Iq3S(const uint8_t* p, int b, BlockRow& row) {
  StoreTwice(row.super_scales, b, Half(p));
  for (int i = 0; i < 64; ++i) row.grid_codes[64 * b + i] = p[2 + i] | Field<1>(p + 66, i) << 8;
  std::copy_n(p + 74, 32, &row.signs[32 * b]);
  for (int g = 0; g < 8; ++g) row.scales[8 * b + g] = Field<4>(p + 106, g);
}

void Iq1S(const uint8_t* p, int b, BlockRow& row) {
  StoreTwice(row.super_scales, b, Half(p));
  for (int g = 0; g < 8; ++g) {
    const auto word = Load<uint16_t>(p + 34 + 2 * g);
    row.scales[8 * b + g] = word >> 12 & 7;
    for (int run = 0; run < 4; ++run) {
      row.grid_codes[32 * b + 4 * g + run] =
          p[2 + 4 * g + run] | (word >> (3 * run) & 7) << 8 | word >> 15 << 11;
    }
  }
}

// The top nibbles of the four words of scales make up the super-scale.
void Iq1M(const uint8_t* p, int b, BlockRow& row) {
  uint16_t super_scale = 0;
  for (int w = 0; w < 4; ++w) {
    const auto word = Load<uint16_t>(p + 48 + 2 * w);
    super_scale |= word >> 12 << (4 * w);
    for (int g = 0; g < 4; ++g) row.scales[16 * b + 4 * w + g] = word >> (3 * g) & 7;
  }
  StoreTwice(row.super_scales, b, super_scale);
  for (int i = 0; i < 32; ++i) row.grid_codes[32 * b + i] = p[i] | Field<4>(p + 32, i) << 8;
}

void Mxfp4(const uint8_t* p, int b, BlockRow& row) {
  row.scales[b] = p[0];
  StoreCodes<32>(row, b, [&](int i) { return Fields<4, 16>(p + 1, i); });
}

// ggml ignores a scale's sign, and defines the code of NaN as 0.
void Nvfp4(const uint8_t* p, int b, BlockRow& row) {
  row.super_scales[b / 2] = kHalf256;
  for (int g = 0; g < 4; ++g) row.scales[4 * b + g] = p[g] == 0x7F ? 0 : p[g] & 0x7F;
  StoreCodes<64>(row, b, [&](int i) {
    const auto nibbles = Load<uint64_t>(p + 4 + i / 2);
    return Bytes{nibbles, nibbles >> 4} & 15 * kEachByte;
  });
}

// The type has no blocks, so any run of numbers serves as one.
void E4M3(const uint8_t* p, int b, BlockRow& row) {
  row.scales[b / 16] = kHalf256;
  std::memcpy(&row.codes[8 * b], p, 8);
}

// Each function below tells whether a block has a number that is NaN or infinite.

template <int... kOffsets>
bool BadHalf([[maybe_unused]] const uint8_t* p) {
  return (((Half(p + kOffsets) & kHalfInfinity) == kHalfInfinity) || ...);
}

bool BadIq1M(const uint8_t* p) { return (p[55] & 0x70) == 0x70 && (p[53] & 0xC0) == 0xC0; }

bool BadMxfp4(const uint8_t* p) { return p[0] == 0xFF; }

bool BadE4M3(const uint8_t* p) {
  return (((Load<uint64_t>(p) & 0x7F * kEachByte) + kEachByte) & 0x80 * kEachByte) != 0;
}

struct Type {
  uint32_t id;
  BlockEncoding encoding;
  int values;  // of a block
  int bytes;
  void (*unpack_row)(const uint8_t* blocks, int count, int block_bytes, BlockRow& row);
  bool (*is_bad)(const uint8_t* block) = BadHalf<0>;
};

template <auto kUnpackBlock>
void Row(const uint8_t* blocks, int count, int block_bytes, BlockRow& row) {
  for (int b = 0; b < count; ++b, blocks += block_bytes) kUnpackBlock(blocks, b, row);
}

constexpr auto kTypes = std::to_array<Type>({
    {2, BlockTypeNamed("Q4_0"), 32, 18, Row<Small<4, false>>},
    {3, BlockTypeNamed("Q4_1"), 32, 20, Row<Small<4, true>>, BadHalf<0, 2>},
    {6, BlockTypeNamed("Q5_0"), 32, 22, Row<Small<5, false>>},
    {7, BlockTypeNamed("Q5_1"), 32, 24, Row<Small<5, true>>, BadHalf<0, 2>},
    {8, BlockTypeNamed("Q8_0"), 32, 34, Row<Q8>},
    {10, BlockTypeNamed("Q2_K"), 256, 84, Row<Q2K>, BadHalf<80, 82>},
    {11, BlockTypeNamed("Q3_K"), 256, 110, Row<Q3K>, BadHalf<108>},
    {12, BlockTypeNamed("Q4_K"), 256, 144, Row<WithMinsK<4>>, BadHalf<0, 2>},
    {13, BlockTypeNamed("Q5_K"), 256, 176, Row<WithMinsK<5>>, BadHalf<0, 2>},
    {14, BlockTypeNamed("Q6_K"), 256, 210, Row<Q6K>, BadHalf<208>},
    {16, BlockTypeNamed("IQ2_XXS"), 256, 66, Row<Iq2Xxs>},
    {17, BlockTypeNamed("IQ2_XS"), 256, 74, Row<Iq2Xs>},
    {18, BlockTypeNamed("IQ3_XXS"), 256, 98, Row<Iq3Xxs>},
    {19, BlockTypeNamed("IQ1_S"), 256, 50, Row<Iq1S>},
    {20, BlockTypeNamed("IQ4_NL"), 32, 18, Row<Small<4, false>>},
    {21, BlockTypeNamed("IQ3_S"), 256, 110, Row<Iq3S>},
    {22, BlockTypeNamed("IQ2_S"), 256, 82, Row<Iq2S>},
    {23, BlockTypeNamed("IQ4_XS"), 256, 136, Row<Iq4Xs>},
    {29, BlockTypeNamed("IQ1_M"), 256, 56, Row<Iq1M>, BadIq1M},
    {34, BlockTypeNamed("TQ1_0"), 256, 54, Row<Tq1>, BadHalf<52>},
    {35, BlockTypeNamed("TQ2_0"), 256, 66, Row<Tq2>, BadHalf<64>},
    {39, BlockTypeNamed("MXFP4"), 32, 17, Row<Mxfp4>, BadMxfp4},
    {40, BlockTypeNamed("NVFP4"), 64, 36, Row<Nvfp4>, BadHalf<>},
    {41, BlockTypeNamed("Q1_0"), 128, 18, Row<Q1>},
    {42, BlockTypeNamed("Q2_0"), 64, 18, Row<Q2>},
    {43, BlockTypeNamed("FP8"), 8, 8, Row<E4M3>, BadE4M3},
});

const Type* FindType(uint32_t id) {
  const auto found = std::ranges::find(kTypes, id, &Type::id);
  return found == kTypes.end() ? nullptr : &*found;
}

}  // namespace ggml
}  // namespace

std::optional<BlockEncoding> EncodingOfGgmlType(uint32_t id) {
  const ggml::Type* type = ggml::FindType(id);
  return type != nullptr ? std::optional(type->encoding) : std::nullopt;
}

bool GgmlBlocksAreFinite(uint32_t id, std::span<const std::byte> blocks) {
  const ggml::Type* type = ggml::FindType(id);
  SPILLWAY_CHECK(type != nullptr && blocks.size() % type->bytes == 0);
  for (size_t at = 0; at < blocks.size(); at += type->bytes) {
    if (type->is_bad(reinterpret_cast<const uint8_t*>(&blocks[at]))) return false;
  }
  return true;
}

BlockMatrix GgmlMatrix(uint32_t id, std::shared_ptr<const std::byte> data, int outputs,
                       int inputs) {
  const ggml::Type* type = ggml::FindType(id);
  SPILLWAY_CHECK(type != nullptr && inputs % type->values == 0);
  const int blocks = inputs / type->values;
  return {outputs, inputs, type->encoding,
          [type, blocks, data = std::move(data)](int output, BlockRow& row) {
            const auto* rows = reinterpret_cast<const uint8_t*>(data.get());
            type->unpack_row(rows + size_t{1} * output * blocks * type->bytes, blocks, type->bytes,
                             row);
          }};
}

}  // namespace spillway
