#include <array>

#include "engine/formats/matrix_edits.h"
#include "tests/unit/support/import_module.h"

namespace spillway {
namespace {

using testing::HasSubstr;

// A layer as hqq holds it: the weights in one flat run, viewed as a matrix with a group in each row
// (axis 1) or column (axis 0).
struct PlainHqq {
  PlainQuantized size;
  int axis = 1;
  std::vector<uint32_t> codes;
  std::vector<float> scales;
  std::vector<float> zeros;

  [[nodiscard]] int groups() const { return static_cast<int>(scales.size()); }

  [[nodiscard]] std::vector<float> Weights() const {
    std::vector<float> weights;
    for (size_t i = 0; i < codes.size(); ++i) {
      const size_t group = axis == 1 ? i / size.group_size : i % groups();
      weights.push_back((static_cast<float>(codes[i]) - zeros[group]) * scales[group]);
    }
    return weights;
  }

  [[nodiscard]] RawTensor Packed() const {
    const int field = size.bits > 4 ? 8 : size.bits;
    const int slabs = field == 3 ? 10 : 8 / field;
    const int rows = axis == 1 ? groups() : size.group_size;
    const int columns = axis == 1 ? size.group_size : groups();
    const int packed_rows = (rows + slabs - 1) / slabs;
    std::vector<uint32_t> words(packed_rows * columns);
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column) {
        words[row % packed_rows * columns + column] |= codes[row * columns + column]
                                                       << (field * (slabs - 1 - row / packed_rows));
      }
    }
    if (field == 3) return WordTensor({packed_rows, columns}, words);
    return {"U8", {packed_rows, columns}, std::string(words.begin(), words.end())};
  }

  [[nodiscard]] RawTensors Saved() const {
    const std::vector shape = axis == 1 ? std::vector{groups(), 1} : std::vector{1, groups()};
    const auto setting = [](int value) { return WordTensor({}, {static_cast<uint32_t>(value)}); };
    return {{"m.W_q", Packed()},
            {"m.scale", FloatTensor(shape, scales)},
            {"m.zero", FloatTensor(shape, zeros)},
            {"m.shape", ShapeTensor(size.outputs, size.inputs)},
            {"m.nbits", setting(size.bits)},
            {"m.group_size", setting(size.group_size)},
            {"m.axis", setting(axis)},
            {"m.optimize", {"U8", {}, "\1"}}};
  }
};

PlainHqq RandomHqq(std::mt19937& random, const PlainQuantized& size, int axis) {
  PlainHqq plain{size, axis};
  const int weights = size.outputs * size.inputs;
  for (int i = 0; i < weights; ++i) plain.codes.push_back(random() % (1U << size.bits));
  for (int i = 0; i < weights / size.group_size; ++i) {
    plain.scales.push_back(static_cast<float>(1 + random() % 1000) / 1024);
    plain.zeros.push_back(static_cast<float>(random() % (16U << size.bits)) / 16);
  }
  return plain;
}

// Any sizes that hqq can pack. Groups mostly cross from one row of weights into the next.
PlainQuantized RandomHqqSize(std::mt19937& random, int bits) {
  while (true) {
    const PlainQuantized size{Between(random, 1, 70), Between(random, 1, 150), bits,
                              8 * Between(random, 1, 8)};
    if (size.outputs * size.inputs % (8 * size.group_size) == 0) return size;
  }
}

// Gives `values` new contents, which it stores as 8-bit codes with a scale for each column.
void StoreQuantized(std::mt19937& random, const std::string& kind, int columns,
                    std::vector<float>& values, RawTensors& tensors) {
  const int rows = static_cast<int>(values.size()) / std::max(columns, 1);
  std::vector<float> scales;
  std::vector<float> zeros;
  for (int column = 0; column < std::max(columns, 1); ++column) {
    scales.push_back(static_cast<float>(1 + random() % 15) / 256);
    zeros.push_back(-static_cast<float>(random() % 64) / 2);
  }
  std::string codes;
  for (size_t i = 0; i < values.size(); ++i) {
    const uint32_t code = random() % 256;
    codes += static_cast<char>(code);
    values[i] = (static_cast<float>(code) - zeros[i % zeros.size()]) * scales[i % scales.size()];
  }
  // No columns means one scale for all, of rank 0.
  const std::vector shape = columns == 0 ? std::vector<int>() : std::vector{1, columns};
  tensors["m.meta." + kind + "_q"] = {
      "U8", columns == 0 ? std::vector{1, rows} : std::vector{rows, columns}, codes};
  tensors["m.meta.meta_" + kind + ".scale"] = FloatTensor(shape, scales);
  tensors["m.meta.meta_" + kind + ".zero"] = FloatTensor(shape, zeros);
}

TEST(HqqImport, DecodesEveryWidthOnBothAxes) {
  std::mt19937 random(20);
  for (int trial = 0; trial < 280; ++trial) {
    const int bits = std::array{1, 2, 3, 4, 5, 6, 8}[trial % 7];
    const PlainHqq plain = RandomHqq(random, RandomHqqSize(random, bits), trial % 2);
    RawTensors tensors = plain.Saved();
    if (trial % 3 == 0) {  // view_as_float
      RawTensor& packed = tensors["m.W_q"];
      packed.shape[1] = static_cast<int>(packed.bytes.size()) / packed.shape[0] / 2;
      packed.type = "F16";
    }
    if (bits == 2 && trial % 5 == 0) tensors["m.nbits"] = FloatTensor({}, {1.58F});
    const auto matrix = Import(tensors, plain.size, {{"quant_method", R"("HQQ")"}}, random() % 8);
    ASSERT_EQ(Complaint(matrix), "OK") << trial;
    ASSERT_EQ(Decoded(*matrix), plain.Weights()) << trial;
    EXPECT_EQ(std::get<QuantizedMatrix>(*matrix).bits, bits);
  }
}

TEST(HqqImport, DecodesQuantizedScalesAndZerosWithNoSettings) {
  std::mt19937 random(21);
  for (int trial = 0; trial < 100; ++trial) {
    const int bits = std::array{1, 2, 3, 4, 8}[trial % 5];
    PlainHqq plain = RandomHqq(random, RandomHqqSize(random, bits), 0);
    RawTensors tensors = {{"m.W_q", plain.Packed()}};
    if (trial % 2 == 0) {
      StoreQuantized(random, "scale", plain.groups() / 8, plain.scales, tensors);
    } else {
      tensors["m.meta.scale"] = FloatTensor({1, plain.groups()}, plain.scales);
    }
    if (trial % 4 < 2) {
      StoreQuantized(random, "zero", 0, plain.zeros, tensors);
    } else {
      tensors["m.meta.zero"] = FloatTensor({1, plain.groups()}, plain.zeros);
    }
    const auto matrix = Import(tensors, plain.size, {}, random() % 8);
    ASSERT_EQ(Complaint(matrix), "OK") << trial;
    ASSERT_EQ(Decoded(*matrix), plain.Weights()) << trial;
  }
}

TEST(HqqImport, RefusesALayerThatContradictsItself) {
  std::mt19937 random(22);
  const PlainHqq plain = RandomHqq(random, {32, 64, 4, 16}, 1);
  const std::vector<std::tuple<std::string, RawTensor, std::string>> cases = {
      {"m.nbits", WordTensor({}, {2}), "m.nbits says 2, but the layer's tensors have 4"},
      {"m.group_size", WordTensor({}, {64}), "m.group_size says 64"},
      {"m.axis", WordTensor({}, {0}), "m.axis says 0"},
      {"m.shape", ShapeTensor(64, 32), "m.shape says [64, 32] instead of [32, 64]"},
      {"m.zero", CountingTensor({64, 1}), "128 scales and 64 zeros"},
      {"m.scale", CountingTensor({0, 1}), "0 scales"},
      {"m.W_q", {"U8", {63, 16}, std::string(63 * 16, 0)}, "no packing of 32 by 64"},
      {"m.W_q", {"U8", {0, 16}, ""}, "no packing"},
      {"m.W_q", WordTensor({12, 16}, std::vector<uint32_t>(12 * 16)), "no packing"},
      {"m.W_q", WordTensor({14, 16}, std::vector<uint32_t>(14 * 16)), "no packing"}};
  for (const auto& [name, tensor, cause] : cases) {
    RawTensors tensors = plain.Saved();
    tensors[name] = tensor;
    EXPECT_THAT(Complaint(Import(tensors, plain.size, {})), HasSubstr(cause));
  }
  RawTensors wide = RandomHqq(random, {32, 64, 8, 16}, 1).Saved();
  wide["m.nbits"] = WordTensor({}, {6});
  EXPECT_THAT(Complaint(Import(wide, plain.size, {})), HasSubstr("more than its 6 bits"));
}

TEST(HqqImport, SlicesGroupsThatRunAcrossOutputs) {
  std::mt19937 random(23);
  const PlainHqq plain = RandomHqq(random, {96, 40, 4, 16}, 0);
  const Matrix whole = Import(plain.Saved(), plain.size, {}).value();
  const std::vector<float> weights = plain.Weights();
  for (const auto& [first, count] : {std::pair{0, 48}, {20, 24}, {64, 32}}) {
    const auto begin = weights.begin() + first * 40;
    EXPECT_EQ(Decoded(SliceOutputs(whole, first, count)), std::vector(begin, begin + count * 40));
  }
}

}  // namespace
}  // namespace spillway
