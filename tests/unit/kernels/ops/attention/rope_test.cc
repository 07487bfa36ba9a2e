#include <cmath>

#include "tests/unit/kernels/ops/attention/kv_check.h"
#include "tests/unit/support/device_harness.h"
#include "tests/unit/support/device_test.h"
#include "tests/unit/support/random.h"

namespace spillway {
namespace {

struct RopeCase {
  HeadShape shape;
  int rotary_dim = 0;
  int rows = 21;
  bool norms = false;
  float rotary_scale = 1;
  bool adjacent_pairs = false;
  float deviation = 1;  // of the inputs
  bool last_value_is_nan = false;
  Launch launch = Launch::kOnce;
};

struct RopeResult {
  std::vector<float> queries;
  std::vector<uint16_t> cache;
};

RopeResult RunRope(Device& device, const RopeCase& test, KvFormat format) {
  Random random(test.rows + test.rotary_dim);
  Harness harness(device);
  const auto [heads, kv_heads, dim] = test.shape;
  std::vector<float> frequencies(test.rotary_dim / 2);
  for (size_t i = 0; i < frequencies.size(); ++i) {
    frequencies[i] =
        std::pow(1e4F, -static_cast<float>(i) / static_cast<float>(frequencies.size()));
  }
  // Runs of three rows share a page. Late positions need exact range reduction.
  const std::vector<int32_t> page_order = random.Permutation(test.rows / 3 + 2);
  std::vector<int32_t> positions;
  std::vector<int32_t> row_pages;
  for (int row = 0; row < test.rows; ++row) {
    positions.push_back(row < 3 ? row : row / 3 * 19001 % 131072 + row % 3);
    row_pages.push_back(page_order[row / 3]);
  }
  const size_t width = static_cast<size_t>(heads + 2 * kv_heads) * dim;
  const size_t layer_bytes = size_t{2} * kv_heads * KvBlockBytes(format, dim);
  const size_t cache_bytes = page_order.size() * 2 * layer_bytes;
  auto* cache = static_cast<std::byte*>(harness.Poisoned(cache_bytes));
  std::vector<float> inputs = random.Normals(test.rows * width, test.deviation);
  if (test.last_value_is_nan) inputs.back() = NAN;
  const int offsets = format == KvFormat::kInt8 && !test.norms ? kv_heads * dim : 0;
  const RopeKvOp op{.rows = test.rows,
                    .shape = test.shape,
                    .qkv = harness.Put(inputs),
                    .query_norm = harness.Put(random.Normals(test.norms ? dim : 0)),
                    .key_norm = harness.Put(random.Normals(test.norms ? dim : 0)),
                    .norm_epsilon = 0.01F,
                    .rotary_dim = test.rotary_dim,
                    .frequencies = harness.Put(frequencies),
                    .rotary_scale = test.rotary_scale,
                    .adjacent_pairs = test.adjacent_pairs,
                    .positions = harness.Put(positions),
                    .row_pages = harness.Put(row_pages),
                    .cache = {cache + layer_bytes, 2 * layer_bytes, format},
                    .key_offsets = harness.Put(random.Normals(offsets))};
  harness.Queue(test.launch, [&] { device.Run(op); });
  RopeResult result{.cache = harness.Get(reinterpret_cast<uint16_t*>(cache), cache_bytes / 2)};
  const std::vector<float> qkv = harness.Get(op.qkv, test.rows * width);
  for (size_t i = 0; i < qkv.size(); ++i) {
    if (i % width / dim < static_cast<size_t>(heads)) result.queries.push_back(qkv[i]);
  }
  return result;
}

class RopeTest : public DeviceTest {
 protected:
  void Check(const RopeCase& test) {
    Check(test, KvFormat::kF16);
    SCOPED_TRACE("8-bit cache");
    Check(test, KvFormat::kInt8);
  }

  void Check(const RopeCase& test, KvFormat format) {
    const int dim = test.shape.head_dim;
    SCOPED_TRACE(fmt::format("{} rows, head size {}, rotary {}, norms {}", test.rows, dim,
                             test.rotary_dim, test.norms));
    const RopeResult actual = RunRope(device(), test, format);
    const RopeResult expected = RunRope(Oracle(), test, format);
    // A few roundings of values up to 12 deviations.
    const auto tolerance = [&](size_t) { return 256 * Roundoff(DType::kF32) * test.deviation; };
    ExpectClose(actual.queries, expected.queries, test.shape.heads * dim, DType::kF32, tolerance);
    ExpectSameCache(actual.cache, expected.cache, format, dim, tolerance(0));
  }
};

TEST_P(RopeTest, RotatesAndCachesEveryShape) {
  for (const bool norms : {false, true}) {
    Check({.shape = {9, 3, 64}, .rotary_dim = 64, .rows = 1, .norms = norms});
    Check({.shape = {28, 4, 128}, .rotary_dim = 128, .norms = norms});
    Check({.shape = {2, 2, 80}, .rotary_dim = 20, .rows = 300, .norms = norms});
    Check({.shape = {2, 1, 256}, .rotary_dim = 64, .norms = norms, .rotary_scale = 1.2F});
    Check({.shape = {3, 1, 20}, .rotary_dim = 20, .norms = norms, .launch = Launch::kRecorded});
    Check({.shape = {12, 12, 64}, .rotary_dim = 0, .norms = norms});
  }
}

TEST_P(RopeTest, RotatesAdjacentPairs) {
  for (const auto& [dim, rotary_dim] : {std::pair{256, 64}, {64, 64}, {96, 44}, {20, 2}}) {
    Check({.shape = {4, 2, dim},
           .rotary_dim = rotary_dim,
           .norms = dim == 96,
           .rotary_scale = 1.2F,
           .adjacent_pairs = true});
  }
}

TEST_P(RopeTest, SaturatesTheCache) {
  Check({.shape = {4, 2, 64}, .rotary_dim = 64, .deviation = 1e5F});
}

TEST_P(RopeTest, CachesNanAndTinyValues) {
  Check({.shape = {4, 2, 64}, .rotary_dim = 64, .last_value_is_nan = true});
  Check({.shape = {4, 2, 64}, .rotary_dim = 64, .deviation = 1e-4F});
}

INSTANTIATE_TEST_SUITE_P(, RopeTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
