#include "kernels/cpu/cpu_device.h"

#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "base/host_limits.h"

namespace spillway {
namespace {

TEST(CpuDeviceTest, RefusesAnAbsurdThreadCount) {
  EXPECT_TRUE(absl::IsInvalidArgument(OpenCpuDevice({.threads = -1}).status()));
  EXPECT_TRUE(absl::IsInvalidArgument(OpenCpuDevice({.threads = 1000000}).status()));
}

TEST(CpuDeviceTest, DefaultThreadCountFollowsAffinity) {
  std::thread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(DefaultThreadCount(), 1);
  }).join();
}

TEST(CpuDeviceTest, KeepsHeadroom) {
  const DeviceInfo info = OpenCpuDevice({.threads = 1}).value()->info();
  EXPECT_GT(info.usable_memory, 0U);
  EXPECT_LT(info.usable_memory, info.total_memory);
}

TEST(CpuDeviceTest, UnmapReturnsMemoryToTheSystem) {
  const auto device = OpenCpuDevice({.threads = 1}).value();
  const size_t bytes = 4 * device->info().granule;
  const auto range = device->ReserveAddresses(4 * bytes).value();
  const auto resident_bytes = [&] {
    const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    std::vector<unsigned char> pages(bytes / page);
    EXPECT_EQ(mincore(range->base() + bytes, bytes, pages.data()), 0);
    return page * std::ranges::count_if(pages, [](unsigned char state) { return state & 1; });
  };
  ASSERT_TRUE(range->Map(bytes, bytes));
  std::memset(range->base() + bytes, 1, bytes);
  EXPECT_EQ(resident_bytes(), bytes);
  range->Unmap(bytes, bytes);
  EXPECT_EQ(resident_bytes(), 0U);
}

}  // namespace
}  // namespace spillway
