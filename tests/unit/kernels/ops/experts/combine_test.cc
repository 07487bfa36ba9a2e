#include <cmath>

#include "tests/unit/support/device_harness.h"
#include "tests/unit/support/device_test.h"
#include "tests/unit/support/random.h"

namespace spillway {
namespace {

enum class Extra : uint8_t { kNone, kOnDevice, kStaged };

struct CombineCase {
  int rows = 1;
  int width = 2048;
  int top_k = 8;
  int slices = 1;
  int experts = 128;
  int skipped_percent = 0;
  Extra extra = Extra::kNone;
  bool shared = false;
  Launch launch = Launch::kOnce;
};

// Every device gets the same data for the same case.
std::vector<float> Combined(Device& device, const CombineCase& test) {
  Harness harness(device);
  Random random(test.rows * 5 + test.width);
  const int count = test.rows * test.top_k;
  const size_t values = static_cast<size_t>(test.rows) * test.width;
  CombineOp op = {test.rows, test.width, test.top_k, test.slices};
  for (int record = 0; record < test.experts * test.slices; ++record) {
    if (random.Below(100) < test.skipped_percent) op.skipped.insert(record);
  }
  const std::vector<int32_t> places = random.Permutation(count);
  std::vector<float> outputs = random.Normals(values * test.top_k * test.slices);
  std::vector<Choice> choices(count);
  for (int i = 0; i < count; ++i) {
    choices[i] = {random.Below(test.experts), random.Between(0, 1)};
    for (int slice = 0; slice < test.slices; ++slice) {
      if (!op.skipped.contains(choices[i].expert * test.slices + slice)) continue;
      std::fill_n(&outputs[(slice * count + places[i]) * test.width], test.width, NAN);
    }
  }
  op.choices = harness.Put(choices);
  op.places = harness.Put(places);
  op.outputs = harness.Put(outputs);
  if (test.extra == Extra::kOnDevice) op.extra = harness.Put(random.Normals(values));
  if (test.extra == Extra::kStaged) op.extra = harness.Staged(random.Normals(values));
  if (test.shared) {
    op.gate_stride = 3;
    std::vector<float> gates = random.Normals(test.rows * op.gate_stride, 3);
    if (test.rows > 2) gates[3] = -(gates[6] = 200);
    op.shared = harness.Put(random.Normals(values));
    op.shared_gate = harness.Put(gates);
  }
  op.residual = harness.Put(random.Normals(values));
  harness.Queue(test.launch, [&] { device.Run(op); });
  return harness.Get(op.residual, values);
}

class CombineTest : public DeviceTest {
 protected:
  void Check(const CombineCase& test) const {
    SCOPED_TRACE(fmt::format("{} rows of {}, top {}, {} slices, {}% skipped, extra {}, shared {}",
                             test.rows, test.width, test.top_k, test.slices, test.skipped_percent,
                             static_cast<int>(test.extra), test.shared));
    const std::vector<float> actual = Combined(device(), test);
    const double terms = test.top_k * test.slices + 3;
    ExpectClose(actual, Combined(Oracle(), test), test.width, DType::kF32,
                [&](size_t /*i*/) { return 16 * terms * Roundoff(DType::kF32); });
    EXPECT_TRUE(actual == Combined(device(), test)) << "the order of the sum is not fixed";
  }
};

TEST_P(CombineTest, AddsWeightedOutputs) {
  for (const CombineCase& test : std::vector<CombineCase>{
           {}, {3, 8, 1}, {5, 4104, 2}, {67, 200, 4}, {600, 72, kMaxTopK}, {2, 1032, 2, 4, 8}}) {
    Check(test);
  }
}

TEST_P(CombineTest, SkipsRecordsThatAreComputedElsewhere) {
  Check({.rows = 4, .skipped_percent = 30, .extra = Extra::kStaged});
  Check({.rows = 2, .skipped_percent = 100, .extra = Extra::kStaged});
  Check({33, 264, 2, 7, 8, 50, Extra::kOnDevice});
  Check({20, 64, 10, 4, kMaxLayerRecords / 4, 50});
}

TEST_P(CombineTest, AddsAGatedSharedExpert) {
  Check({.shared = true, .launch = Launch::kRecorded});
  Check({9, 136, 4, 2, 60, 20, Extra::kStaged, true});
}

INSTANTIATE_TEST_SUITE_P(, CombineTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
