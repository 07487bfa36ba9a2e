#include "base/host_limits.h"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <string>
#include <vector>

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
  [[nodiscard]] size_t Limit() const { return HostMemoryLimit(root_); }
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
  EXPECT_EQ(Limit(), TotalHostMemory());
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
  EXPECT_EQ(Limit(), 5000U);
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

class CoreCountTest : public testing::Test {
 protected:
  struct Kind {
    int cores;
    int threads = 1;
    int capacity = 0;  // 0 leaves the file out
    int caches = 4;
  };

  void TearDown() override { std::filesystem::remove_all(root_); }

  void Write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << text << '\n';
  }

  // A core's threads get adjacent numbers.
  void Add(const Kind& kind) {
    for (int i = 0; i < kind.cores * kind.threads; ++i) {
      const int cpu = static_cast<int>(cpus_.size());
      const int first = cpu - i % kind.threads;
      const std::string folder = fmt::format("sys/devices/system/cpu/cpu{}/", cpu);
      Write(folder + "topology/thread_siblings_list",
            kind.threads == 1 ? std::to_string(cpu)
                              : fmt::format("{}-{}", first, first + kind.threads - 1));
      if (kind.capacity != 0) Write(folder + "cpu_capacity", std::to_string(kind.capacity));
      Write(fmt::format("{}cache/index{}/size", folder, kind.caches - 1), "4096K");
      cpus_.push_back(cpu);
    }
  }

  [[nodiscard]] int Threads() const { return ThreadsOn(cpus_); }
  [[nodiscard]] int ThreadsOn(const std::vector<int>& cpus) const {
    return UsefulCores(cpus, root_);
  }

 private:
  std::filesystem::path root_ = testing::TempDir() + "spillway-cores-" + std::to_string(getpid());
  std::vector<int> cpus_;
};

TEST_F(CoreCountTest, SiblingsCountOnce) {
  Add({.cores = 8, .threads = 2});
  EXPECT_EQ(Threads(), 8);
  EXPECT_EQ(ThreadsOn({0, 1, 2, 3}), 2);
  EXPECT_EQ(ThreadsOn({1, 3, 5}), 3);
}

TEST_F(CoreCountTest, EfficientCoresCountAndLowPowerOnesDoNot) {
  Add({.cores = 6, .threads = 2});
  Add({.cores = 8});
  Add({.cores = 2, .caches = 3});
  EXPECT_EQ(Threads(), 14);
  EXPECT_EQ(ThreadsOn({20, 21}), 2);
}

TEST_F(CoreCountTest, CoresOfUnderHalfTheSpeedCountOnlyWhenAlone) {
  Add({.cores = 4, .capacity = 414});
  Add({.cores = 3, .capacity = 860});
  Add({.cores = 1, .capacity = 1024});
  EXPECT_EQ(Threads(), 4);
  EXPECT_EQ(ThreadsOn({0, 1, 2}), 3);
}

TEST_F(CoreCountTest, AQuotaIsRoundedDownButNotToNothing) {
  Add({.cores = 8, .threads = 2});
  Write("proc/self/cgroup", "0::/pod");
  for (const auto& [quota, threads] :
       {std::pair("max", 8), {"1200000", 8}, {"390000", 3}, {"25000", 1}}) {
    Write("sys/fs/cgroup/pod/cpu.max", fmt::format("{} 100000", quota));
    EXPECT_EQ(Threads(), threads) << quota;
  }
}

TEST_F(CoreCountTest, WithoutTheFilesEveryCpuIsACore) {
  EXPECT_EQ(ThreadsOn({0, 1, 7}), 3);
  EXPECT_EQ(ThreadsOn({}), 1);
}

}  // namespace
}  // namespace spillway
