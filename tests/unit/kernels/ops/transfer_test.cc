#include <cstdlib>
#include <cstring>

#include "tests/unit/support/device_harness.h"
#include "tests/unit/support/device_test.h"
#include "tests/unit/support/random.h"

namespace spillway {
namespace {

constexpr size_t kTransferFloats = size_t{1} << 20;
constexpr size_t kTransferBytes = kTransferFloats * sizeof(float);

class TransferTest : public DeviceTest {};

TEST_P(TransferTest, WritesIntoAllocatedBytes) {
  const Buffer buffer = device().AllocateBytes(kTransferBytes).value();
  EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.get()) % 64, 0U);
  std::vector<float> values = Random(1).Normals(kTransferFloats);
  ASSERT_TRUE(device().WriteBytes(buffer.get(), values.data(), kTransferBytes).ok());
  ASSERT_TRUE(device().WriteBytes(buffer.get() + 4, &values[100], 12).ok());
  std::copy_n(&values[100], 3, &values[1]);
  EXPECT_TRUE(Harness(device()).Get(buffer.get(), kTransferFloats, DType::kF32) == values);
}

TEST_P(TransferTest, TheQueueAwaitsPiecesFromPinnedAndPlainMemory) {
  const std::shared_ptr<std::byte> host(
      static_cast<std::byte*>(std::aligned_alloc(64 * kKiB, kTransferBytes)),
      [](std::byte* held) { std::free(held); });
  // Pinning twice shows that the first handle let go.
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

TEST_P(TransferTest, RunInTheOrderOfTheirStartEvenIfForgotten) {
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

INSTANTIATE_TEST_SUITE_P(, TransferTest, testing::ValuesIn(AllTargets()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace spillway
