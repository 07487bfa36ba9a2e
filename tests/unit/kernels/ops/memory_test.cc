#include "tests/unit/support/device_harness.h"
#include "tests/unit/support/device_test.h"
#include "tests/unit/support/random.h"

namespace spillway {
namespace {

class MemoryTest : public DeviceTest {};

TEST_P(MemoryTest, CopiesInQueueOrder) {
  Harness harness(device());
  const std::vector<float> first = Random(1).Normals(1001);
  const std::vector<float> second = Random(2).Normals(1001);
  const size_t bytes = first.size() * sizeof(float);
  float* source = harness.Put(first);
  auto* target = static_cast<float*>(harness.Poisoned(bytes));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(source) % 64, 0U);
  device().Copy(target, source, bytes);
  harness.Write(source, second.data(), bytes);
  EXPECT_EQ(harness.Get(target, first.size()), first);
  EXPECT_EQ(harness.Get(source, second.size()), second);
}

TEST_P(MemoryTest, MappedMemoryOutlivesItsNeighbours) {
  const size_t granule = device().info().granule;
  const auto reserved = device().ReserveAddresses(4096 * granule);
  ASSERT_TRUE(reserved.ok()) << reserved.status();
  AddressRange& range = **reserved;
  Harness harness(device());
  const std::vector<float> values = Random(1).Normals(64);
  // Across the border of two mappings.
  float* place = reinterpret_cast<float*>(range.base() + 2 * granule) - 32;
  ASSERT_TRUE(range.Map(granule, granule));
  ASSERT_TRUE(range.Map(2 * granule, 2 * granule));
  harness.Write(place, values.data(), values.size() * sizeof(float));
  EXPECT_EQ(harness.Get(place, values.size()), values);

  range.Unmap(granule, granule);
  ASSERT_TRUE(range.Map(0, 2 * granule));
  EXPECT_EQ(harness.Get(place + 32, 32), std::vector(values.begin() + 32, values.end()));
  range.Unmap(0, 2 * granule);
  range.Unmap(2 * granule, 2 * granule);
}

INSTANTIATE_TEST_SUITE_P(, MemoryTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
