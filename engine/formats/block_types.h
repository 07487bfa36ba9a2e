#pragma once

// The BlockEncoding of each block format. The notes say what an importer has to convert.

#include <algorithm>
#include <array>
#include <string_view>

#include "kernels/api/blocks/block_encoding.h"

namespace spillway {

struct BlockType {
  std::string_view name;
  BlockEncoding encoding;
};

inline constexpr auto kBlockTypes = std::to_array<BlockType>({
    // The files add the mins of Q4_1 and Q5_1, so those change sign.
    {"Q4_0", {CodeKind::kInteger, 4}},
    {"Q4_1", {CodeKind::kInteger, 4, 32, ScaleKind::kHalf, 16, true}},
    {"Q5_0", {CodeKind::kInteger, 5}},
    {"Q5_1", {CodeKind::kInteger, 5, 32, ScaleKind::kHalf, 16, true}},
    // Signed bytes have 128 added, here and in the sub-scales of Q6_K.
    {"Q8_0", {CodeKind::kInteger, 8}},
    {"INT8", {CodeKind::kInteger, 8, 128}},
    // The scale is twice the file's.
    {"Q1_0", {CodeKind::kInteger, 1, 128}},
    // Codes in the file stand for -1 to 2, so each becomes 3 minus itself and scales change sign.
    {"Q2_0", {CodeKind::kInteger, 2, 64}},
    {"TQ2_0", {CodeKind::kInteger, 2, 128}},
    {"TQ1_0", {CodeKind::kTernary, 13, 128}},

    {"Q2_K", {CodeKind::kInteger, 2, 16, ScaleKind::kUnsigned, 4, true}},
    {"Q3_K", {CodeKind::kInteger, 3, 16, ScaleKind::kCentred, 6}},
    {"Q4_K", {CodeKind::kInteger, 4, 32, ScaleKind::kUnsigned, 6, true}},
    {"Q5_K", {CodeKind::kInteger, 5, 32, ScaleKind::kUnsigned, 6, true}},
    {"Q6_K", {CodeKind::kInteger, 6, 16, ScaleKind::kCentred, 8}},

    // The codebooks include each type's constant factor.
    {"IQ1_S", {CodeKind::kIq1S, 12, 32, ScaleKind::kOdd, 3}},
    {"IQ1_M", {CodeKind::kIq1M, 12, 16, ScaleKind::kOdd, 3}},
    {"IQ2_XXS", {CodeKind::kIq2Xxs, 8, 32, ScaleKind::kOdd, 4}},
    {"IQ2_XS", {CodeKind::kIq2Xs, 9, 16, ScaleKind::kOdd, 4}},
    {"IQ2_S", {CodeKind::kIq2S, 10, 16, ScaleKind::kOdd, 4}},
    {"IQ3_XXS", {CodeKind::kIq3Xxs, 8, 32, ScaleKind::kOdd, 4}},
    {"IQ3_S", {CodeKind::kIq3S, 9, 32, ScaleKind::kOdd, 4}},
    {"IQ4_NL", {CodeKind::kIq4, 4}},
    {"IQ4_XS", {CodeKind::kIq4, 4, 32, ScaleKind::kCentred, 6}},

    {"MXFP4", {CodeKind::kE2M1, 4, 32, ScaleKind::kE8M0, 8}},
    // FP8 numbers count as 1/256 of themselves, so the scales that multiply them are times 256.
    {"NVFP4", {CodeKind::kE2M1, 4, 16, ScaleKind::kE4M3, 8}},
    {"FP8", {CodeKind::kE4M3, 8, 128}},
    {"NF4", {CodeKind::kNf4, 4, 64}},
    {"FP4", {CodeKind::kBnbFp4, 4, 64}},
});

// The encoding of a row of kBlockTypes. A name that is not there fails to compile.
consteval BlockEncoding BlockTypeNamed(std::string_view name) {
  return std::ranges::find(kBlockTypes, name, &BlockType::name)->encoding;
}

}  // namespace spillway
