#include "base/host_limits.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <string>

namespace spillway {
namespace {

class HostLimitsTest : public testing::Test {
 protected:
  void SetUp() override { Write("proc/meminfo", "MemFree: 1 kB\nMemAvailable:   1000 kB\n"); }
  void TearDown() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text;
  }

  [[nodiscard]] size_t Memory() const { return AvailableHostMemory(root_); }
  [[nodiscard]] std::optional<double> Cores() const { return CpuQuota(root_); }

 private:
  std::filesystem::path root_ = testing::TempDir() + "spillway-limits-" + std::to_string(getpid());
};

TEST_F(HostLimitsTest, UnlimitedGroupsLeaveTheMachine) {
  Write("proc/self/cgroup", "4:memory:/\n3:cpu,cpuacct:/\n0::/\n");
  Write("sys/fs/cgroup/memory.max", "max\n");
  Write("sys/fs/cgroup/cpu.max", "max 100000\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(Memory(), 1024000U);
  EXPECT_EQ(Cores(), std::nullopt);
}

TEST_F(HostLimitsTest, TheTightestAncestorApplies) {
  Write("proc/self/cgroup", "0::/pod/app\n");
  Write("sys/fs/cgroup/pod/memory.max", "5000\n");
  Write("sys/fs/cgroup/pod/memory.current", "1000\n");
  Write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  Write("sys/fs/cgroup/pod/app/memory.max", "9000\n");
  Write("sys/fs/cgroup/pod/app/cpu.max", "400000 100000\n");
  EXPECT_EQ(Memory(), 4000U);
  EXPECT_EQ(Cores(), 2.5);
}

TEST_F(HostLimitsTest, CachedFilesAreNotInUse) {
  Write("proc/self/cgroup", "0::/\n");
  Write("sys/fs/cgroup/memory.max", "5000\n");
  Write("sys/fs/cgroup/memory.current", "5100\n");
  EXPECT_EQ(Memory(), 0U);
  Write("sys/fs/cgroup/memory.stat", "anon 1100\ninactive_file 3000\nactive_file 1000\n");
  EXPECT_EQ(Memory(), 3900U);
}

TEST_F(HostLimitsTest, AVersion1ContainerSeesItsGroupAtTheTop) {
  Write("proc/self/cgroup", "5:memory:/docker/abc\n4:cpuset:/\n3:cpu,cpuacct:/docker/abc\n");
  Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "8000\n");
  Write("sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n");
  Write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(Memory(), 5500U);
  EXPECT_EQ(Cores(), 0.5);
}

}  // namespace
}  // namespace spillway
