#include "kernels/api/blocks/block_tiles.h"

#include <gtest/gtest.h>

#include <vector>

#include "engine/formats/block_types.h"
#include "kernels/api/matrix.h"
#include "kernels/reference/reference_ops.h"
#include "tests/unit/support/random_blocks.h"

namespace spillway {
namespace {

void ExpectTilesHold(const BlockMatrix& source, int first_output, const TiledMatrix& shape,
                     int slices) {
  std::vector<std::byte> bytes(slices * shape.bytes(), std::byte{0xFF});
  std::vector<std::byte*> targets(slices);
  for (int slice = 0; slice < slices; ++slice) targets[slice] = &bytes[slice * shape.bytes()];
  WriteBlockTiles(source, first_output, shape, targets);
  for (int row = 0; row < shape.tiles() * kTileOutputs; ++row) {
    std::vector<float> expected(source.inputs);
    if (row < shape.outputs && first_output + row < source.outputs)
      DecodeRow(source, first_output + row, expected.data());
    for (int input = 0; input < source.inputs; ++input) {
      const float weight =
          reference::TiledWeight(shape, targets[input / shape.inputs], row, input % shape.inputs);
      ASSERT_NEAR(weight, expected[input], 1e-30) << "row " << row << ", input " << input;
    }
  }
}

TEST(BlockTiles, HoldEveryWeightOfEveryType) {
  Random random(17);
  for (const auto& [name, encoding] : kBlockTypes) {
    SCOPED_TRACE(name);
    for (const int slices : {1, 2}) {
      const int inputs = slices == 1 ? 8 * (1 + random.Below(40)) : 2 * kSuperInputs;
      const BlockMatrix source =
          RandomBlockMatrix(encoding, 40 + random.Below(30), inputs, 1, random);
      ExpectTilesHold(source, random.Below(16),
                      {nullptr, 50, inputs / slices, TileEncodingOf(encoding)}, slices);
    }
  }
}

TEST(BlockTiles, SelectedRowsComeFromTheirPartsOrAreZero) {
  Random random(3);
  constexpr BlockEncoding kEncoding = BlockTypeNamed("Q4_K");
  const std::vector parts = {RandomBlockMatrix(kEncoding, 3, 256, 1, random),
                             RandomBlockMatrix(kEncoding, 2, 256, 1, random)};
  const BlockMatrix selected = SelectBlockRows(parts, {4, -1, 2});
  const auto row_of = [](const BlockMatrix& matrix, int output) {
    std::vector<float> weights(matrix.inputs);
    DecodeRow(matrix, output, weights.data());
    return weights;
  };
  EXPECT_EQ(row_of(selected, 0), row_of(parts[1], 1));
  EXPECT_EQ(row_of(selected, 1), std::vector<float>(256));
  EXPECT_EQ(row_of(selected, 2), row_of(parts[0], 2));
}

}  // namespace
}  // namespace spillway
