#include <gtest/gtest.h>

#include <cmath>
#include <cstring>

#include "engine/weights/expert_encoding.h"
#include "kernels/reference/reference_ops.h"
#include "tests/unit/kernels/ops/experts/random_expert.h"

namespace spillway {
namespace {

WeightKind RandomKind(Random& random, bool act_order) {
  constexpr std::array kGroups = {16, 32, 32, 64, 96, 128, 128, 256};
  if (!act_order && random.Below(8) == 0) return {.dense = static_cast<DType>(random.Below(3))};
  if (!act_order && random.Below(8) == 0) return {4, 8, GroupAxis::kOutputs};
  return {random.Below(2) == 0 ? 4 : 1 + random.Below(8), kGroups.at(random.Below(8)),
          GroupAxis::kInputs, act_order};
}

ExpertShape RandomShape(Random& random) {
  const int slices = random.Below(3) == 0 ? 2 + random.Below(2) : 1;
  const bool act_order = random.Below(2) == 0;
  return {8 + 8 * random.Below(34),
          slices > 1 ? 128 * slices : 1 + random.Below(280),
          slices,
          RandomKind(random, act_order),
          RandomKind(random, act_order),
          RandomKind(random, random.Below(2) == 0)};
}

// Counts weights that differ from expected(output, place), those that pad tiles included. NaN
// stands for any finite weight, since an input that is padding is zero.
int WrongWeights(const TiledMatrix& matrix, const std::byte* strips,
                 const std::function<float(int, int)>& expected) {
  int wrong = 0;
  for (int n = 0; n < matrix.tiles() * kTileOutputs; ++n) {
    for (int k = 0; k < matrix.strips_per_tile() * matrix.strip_inputs(); ++k) {
      const float weight = reference::TiledWeight(matrix, strips, n, k);
      const float wanted = n >= matrix.outputs  ? 0
                           : k >= matrix.inputs ? NAN
                                                : expected(matrix.OutputOf(n), k);
      const bool right = std::isnan(wanted) ? std::isfinite(weight) : weight == wanted;
      wrong += right ? 0 : 1;
    }
  }
  return wrong;
}

void ExpectSameWeights(const ExpertShape& shape, const ExpertWeights& weights) {
  const ExpertFormat format = FormatOf(shape);
  const std::vector<std::byte> records = Packed(weights, format);
  const std::array gate_and_up = {Decoded(weights.gate), Decoded(weights.up)};
  const std::vector<float> down = Decoded(weights.down);
  const std::vector<int32_t> channels = ChannelsOf(weights, format);
  for (int slice = 0; slice < format.slices; ++slice) {
    const std::byte* record = &records[slice * format.record_bytes()];
    std::vector<int32_t> order(shape.hidden);
    std::iota(order.begin(), order.end(), 0);
    const size_t order_bytes = format.has_input_order ? order.size() * sizeof(int32_t) : 0;
    std::memcpy(order.data(), record + format.order_offset(), order_bytes);
    const auto channel = [&](int index) {
      const int place = slice * format.width + index;
      return place < shape.width ? channels[place] : -1;
    };
    const auto gate_up_weight = [&](int n, int k) {
      return channel(n / 2) < 0 ? 0 : gate_and_up[n % 2][channel(n / 2) * shape.hidden + order[k]];
    };
    const auto down_weight = [&](int n, int k) {
      return channel(k) < 0 ? NAN : down[n * shape.width + channel(k)];
    };
    if (format.up_encoding) {
      const auto gate_weight = [&](int n, int k) { return gate_up_weight(2 * n, k); };
      const auto up_weight = [&](int n, int k) { return gate_up_weight(2 * n + 1, k); };
      EXPECT_EQ(WrongWeights(format.gate_up(), record, gate_weight), 0);
      EXPECT_EQ(WrongWeights(format.up(), record + format.up_offset(), up_weight), 0);
    } else {
      EXPECT_EQ(WrongWeights(format.gate_up(), record, gate_up_weight), 0);
    }
    EXPECT_EQ(WrongWeights(format.down(), record + format.down_offset(), down_weight), 0);
    EXPECT_TRUE(std::all_of(record + format.order_offset() + order_bytes,
                            record + format.record_bytes(),
                            [](std::byte value) { return value == std::byte{0}; }));
  }
}

TEST(ExpertPackerTest, KeepsEveryWeightOfRandomShapes) {
  Random random(7);
  for (int trial = 0; trial < 120; ++trial) {
    const ExpertShape shape = RandomShape(random);
    SCOPED_TRACE(Describe(shape));
    ExpectSameWeights(shape, RandomExpert(shape, trial % 5 != 0, random));
  }
}

TEST(ExpertPackerTest, KeepsGroupsAcrossOutputsPacked) {
  Random random(8);
  for (int trial = 0; trial < 60; ++trial) {
    const int group = 16 << random.Below(3);
    const auto across = [&] { return WeightKind{1 + random.Below(8), group, GroupAxis::kOutputs}; };
    const int slices = 1 + random.Below(3);
    ExpertShape shape = {2 * group * (1 + random.Below(2)),
                         slices > 1 ? 128 * slices : std::max(group, 32) * (1 + random.Below(5)),
                         slices,
                         across(),
                         across(),
                         across()};
    if (trial % 4 == 0) shape.gate = *(shape.up = RandomKind(random, trial % 8 == 0));
    if (trial % 4 == 1 && slices == 1) shape.down = RandomKind(random, false);
    SCOPED_TRACE(Describe(shape));
    const ExpertFormat format = FormatOf(shape);
    EXPECT_EQ((trial % 4 == 0 ? format.down_encoding : format.gate_up_encoding).output_group,
              group);
    ExpectSameWeights(shape, RandomExpert(shape, true, random));
  }
}

TEST(ExpertPackerTest, KeepsEveryBlockTypeAsItIs) {
  Random random(9);
  for (const BlockType& type : kBlockTypes) {
    const WeightKind kind = {.block = &type};
    const WeightKind other = {.block = &kBlockTypes.at(random.Below(kBlockTypes.size()))};
    for (const ExpertShape& shape :
         {ExpertShape{8 + 8 * random.Below(20), 8 + 8 * random.Below(20), 1, kind, kind, other},
          {8 + 8 * random.Below(4), 256, 2, other, kind, kind}}) {
      SCOPED_TRACE(Describe(shape));
      const ExpertFormat format = FormatOf(shape);
      EXPECT_EQ(format.gate_up_encoding, TileEncodingOf(shape.gate.block->encoding));
      EXPECT_EQ(format.up().encoding, TileEncodingOf(type.encoding));
      EXPECT_EQ(format.up_encoding.has_value(), shape.gate.block->encoding != type.encoding);
      EXPECT_EQ(format.down_encoding, TileEncodingOf(shape.down.block->encoding));
      ExpectSameWeights(shape, RandomExpert(shape, true, random));
    }
  }
}

TEST(ExpertPackerTest, KeepsBlocksBesideOtherKinds) {
  const WeightKind block = BlockKind("Q4_K");
  const WeightKind affine = {3, 32};
  const WeightKind dense = {.dense = DType::kBF16};
  const WeightKind ordered = {4, 32, GroupAxis::kInputs, true};
  const WeightKind across = {2, 16, GroupAxis::kOutputs};
  Random random(10);
  for (const ExpertShape& shape : {ExpertShape{64, 256, 2, block, block, ordered},
                                   {64, 72, 1, block, block, dense},
                                   {64, 72, 1, block, block, across},
                                   {64, 256, 2, ordered, ordered, block},
                                   {64, 64, 1, across, across, block},
                                   {64, 256, 2, block, affine, block},
                                   {64, 72, 1, dense, block, affine}}) {
    SCOPED_TRACE(Describe(shape));
    const ExpertFormat format = FormatOf(shape);
    EXPECT_EQ(format.gate_up_encoding.bits == 16, shape.gate.dense.has_value());
    EXPECT_EQ(format.up().encoding.bits == 16, shape.up->dense.has_value());
    EXPECT_EQ(format.down_encoding.bits == 16, shape.down.dense.has_value());
    ExpectSameWeights(shape, RandomExpert(shape, true, random));
  }
}

TEST(ExpertLayoutTest, WidensOnlyTheMatricesInWhichExpertsDisagree) {
  const auto stored = [](std::string_view name) {
    return StoredMatrix{MatrixFormat::OfBlocks("", BlockKind(name).block->encoding)};
  };
  StoredModel model = {.layers = {{}}};
  std::vector<StoredExpert>& experts = model.layers[0].experts;
  experts.assign(3, {stored("Q4_K"), stored("IQ4_XS"), stored("Q6_K")});
  EXPECT_FALSE(WarnOfWidenedExperts(model, {}));
  experts[2].up = stored("Q4_K");
  const ExpertEncoding encoding = CommonEncoding(experts);
  EXPECT_EQ(encoding.gate_and_up.block, BlockTypeNamed("Q4_K"));
  EXPECT_EQ(encoding.up, PackedEncoding{16});
  EXPECT_EQ(encoding.down.block, BlockTypeNamed("Q6_K"));
  EXPECT_TRUE(WarnOfWidenedExperts(model, {}));
}

TEST(ExpertLayoutTest, TakesOnlyTheCodesAndTwoHalvesForEachGroup) {
  for (const int bits : {1, 2, 3, 4, 8}) {
    for (const GroupAxis axis : {GroupAxis::kInputs, GroupAxis::kOutputs}) {
      for (const int group : {16, 64}) {
        const WeightKind kind = {bits, group, axis};
        EXPECT_EQ(FormatOf({1024, 512, 1, kind, kind, kind}).record_bytes(),
                  size_t{3} * 1024 * 512 / group * (group * bits / 8 + 4));
      }
    }
  }
}

TEST(ExpertLayoutTest, CutsOnlyBetweenGroups) {
  const auto slices = [](PackedEncoding gate_and_up, PackedEncoding down) {
    const ShapesOnly model(4096, {8, 2, 14336}, {ExpertEncoding{gate_and_up, down}});
    return LayOutExperts(model, 1).value().slices;
  };
  EXPECT_EQ(slices({2, 16, 16}, {2, 16, 16}), 112);
  EXPECT_EQ(slices({2, 16, 512}, {2, 16, 512}), 28);
  EXPECT_EQ(slices({2, 16, 16}, {4, 64}), 14);
  const PackedEncoding block = {.block = BlockTypeNamed("Q4_K")};
  EXPECT_EQ(slices(block, block), 112);
  EXPECT_EQ(slices({2, 16, 16}, block), 1);
}

TEST(ExpertLayoutTest, WidensGroupsAcrossOutputsThatNoRecordHolds) {
  const WeightKind across = {2, 16, GroupAxis::kOutputs};
  for (const ExpertShape& shape :
       {ExpertShape{48, 48, 1, across, across, across},
        {64, 64, 1, across, across, {4, 24, GroupAxis::kInputs, true}},
        {40, 64, 1, across, WeightKind{2, 32, GroupAxis::kOutputs}, across}}) {
    EXPECT_EQ(FormatOf(shape).gate_up_encoding.bits, 16);
    EXPECT_EQ(FormatOf(shape).down_encoding.bits, 16);
    Random random(1);
    ExpectSameWeights(shape, RandomExpert(shape, true, random));
  }
}

TEST(ExpertLayoutTest, GivesEachLayerItsOwnEncoding) {
  const ShapesOnly model(2048, {128, 8, 760},
                         {std::nullopt, ExpertEncoding{{3, 64}, {8, 128}, true}, std::nullopt,
                          ExpertEncoding{{16}, {4, 32}, true}});
  const ExpertLayout layout = LayOutExperts(model, 1).value();
  EXPECT_EQ(layout.model_layers, (std::vector{1, 3}));
  const auto summary = [](const ExpertFormat& format) {
    return fmt::format("{}x{} {}/{} {}/{} {}", format.slices, format.width,
                       format.gate_up_encoding.bits, format.gate_up_encoding.set_inputs,
                       format.down_encoding.bits, format.down_encoding.set_inputs,
                       format.has_input_order);
  };
  EXPECT_EQ(summary(layout.formats.at(0)), "1x768 3/64 8/64 true");
  EXPECT_EQ(summary(layout.formats.at(1)), "1x768 16/32 4/32 false");
}

TEST(ExpertLayoutTest, CutsIntoTheFewestSlicesThatFit) {
  const auto slices = [](int experts, size_t max_bytes) {
    const ShapesOnly model(4096, {experts, 2, 14336}, {ExpertEncoding{}});
    const ExpertLayout layout = LayOutExperts(model, max_bytes).value();
    EXPECT_EQ(layout.slices * layout.formats.at(0).width, 14336);
    return layout.slices;
  };
  // A whole expert has 89.25 MiB, in 112 steps of 128 channels.
  EXPECT_EQ(slices(8, 90 * kMiB), 1);
  EXPECT_EQ(slices(8, 32 * kMiB), 4);
  EXPECT_EQ(slices(8, 22 * kMiB), 7);
  EXPECT_EQ(slices(8, 1), 112);
  EXPECT_EQ(slices(128, 1), 16);
}

TEST(ExpertLayoutTest, RefusesShapesThatNoKernelTakes) {
  for (const auto& [hidden, experts] : {std::pair(100, ExpertSpec{8, 2, 64}),
                                        {64, {kMaxLayerRecords + 1, 2, 64}},
                                        {64, {64, kMaxTopK + 1, 64}},
                                        {64, {4, 5, 64}},
                                        {64, {4, 2, 0}}}) {
    const ShapesOnly model(hidden, experts, {ExpertEncoding{}});
    EXPECT_TRUE(absl::IsInvalidArgument(LayOutExperts(model, kGiB).status()));
  }
}

}  // namespace
}  // namespace spillway
