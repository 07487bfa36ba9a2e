#include <cstdlib>
#include <cstring>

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

constexpr size_t kTransferFloats = size_t{1} << 20;
constexpr size_t kTransferBytes = kTransferFloats * sizeof(float);

TEST_P(MemoryTest, WritesIntoAllocatedBytes) {
  const Buffer buffer = device().AllocateBytes(kTransferBytes).value();
  EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.get()) % 64, 0U);
  std::vector<float> values = Random(1).Normals(kTransferFloats);
  ASSERT_TRUE(device().WriteBytes(buffer.get(), values.data(), kTransferBytes).ok());
  ASSERT_TRUE(device().WriteBytes(buffer.get() + 4, &values[100], 12).ok());
  std::copy_n(&values[100], 3, &values[1]);
  EXPECT_TRUE(Harness(device()).Get(buffer.get(), kTransferFloats, DType::kF32) == values);
}

TEST_P(MemoryTest, TheQueueAwaitsPiecesFromPinnedAndPlainMemory) {
  const std::shared_ptr<std::byte> host(
      static_cast<std::byte*>(std::aligned_alloc(64 * kKiB, kTransferBytes)),
      [](std::byte* held) { std::free(held); });
  // Pinning twice shows that the first handle unpinned it.
  for (const int pass : {0, 1, 2}) {
    Harness harness(device());
    std::vector<float> values = Random(pass).Normals(kTransferFloats);
    std::memcpy(host.get(), values.data(), kTransferBytes);
    const auto pin = pass == 1 ? nullptr : device().Pin(host.get(), kTransferBytes);
    EXPECT_EQ(pin != nullptr, pass != 1);
    auto* target = harness.Poisoned<std::byte>(kTransferBytes);
    auto* copy = harness.Poisoned<float>(kTransferFloats);
    constexpr size_t kCut = 3 * kRecordAlignment;
    const std::array<TransferPiece, 2> pieces = {
        {{target, host.get() + kCut, kTransferBytes - kCut},
         {target + kTransferBytes - kCut, host.get(), kCut}}};
    const auto transfer = device().StartTransfer(pieces);
    device().Await(*transfer);
    device().Copy(copy, target, kTransferBytes);
    std::rotate(values.begin(), values.begin() + kCut / sizeof(float), values.end());
    EXPECT_TRUE(harness.Get(copy, kTransferFloats) == values) << pass;
    EXPECT_TRUE(transfer->Wait().ok());
    EXPECT_GT(transfer->seconds().value_or(0), 0);
  }
}

TEST_P(MemoryTest, TransfersRunInOrderEvenIfTheirHandlesAreDropped) {
  Harness harness(device());
  auto* target = harness.Poisoned<std::byte>(kTransferBytes);
  std::vector<float> expected(kTransferFloats);
  std::shared_ptr<Transfer> last;
  for (size_t count = kTransferFloats; count > 0; count /= 16) {
    const std::vector<float> values = Random(count).Normals(count);
    std::ranges::copy(values, expected.begin());
    const TransferPiece piece = {target, reinterpret_cast<std::byte*>(harness.Staged(values)),
                                 count * sizeof(float)};
    last = device().StartTransfer({&piece, 1});
  }
  ASSERT_TRUE(last->Wait().ok());
  EXPECT_TRUE(harness.Get(target, kTransferFloats, DType::kF32) == expected);
  EXPECT_TRUE(device().StartTransfer({})->Wait().ok());
}

INSTANTIATE_TEST_SUITE_P(, MemoryTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
