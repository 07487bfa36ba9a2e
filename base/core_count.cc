#include "base/core_count.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "base/host_limits.h"

namespace spillway {
namespace {

struct Core {
  int capacity = 0;  // its speed against the others', where Linux knows it
  bool has_third_cache = false;
};

// Counts physical cores. The hardware threads of one core share its vector units, so a second one
// adds only synchronization.
std::map<std::string, Core> CoresOf(std::span<const int> cpus, const std::filesystem::path& root) {
  std::map<std::string, Core> cores;
  for (const int cpu : cpus) {
    const auto folder = root / fmt::format("sys/devices/system/cpu/cpu{}", cpu);
    std::string siblings = std::to_string(cpu);
    std::ifstream(folder / "topology/thread_siblings_list") >> siblings;
    Core& core = cores[siblings];
    std::ifstream(folder / "cpu_capacity") >> core.capacity;
    std::error_code ignored;
    core.has_third_cache = std::filesystem::exists(folder / "cache/index3", ignored);
  }
  return cores;
}

// Slower cores take fewer tasks, so most of them help. But every op would wait for a little Arm
// core, or for one of Intel's low-power cores, which lie outside the shared cache.
int FastCores(const std::map<std::string, Core>& cores) {
  Core best;
  for (const auto& [siblings, core] : cores) {
    best.capacity = std::max(best.capacity, core.capacity);
    best.has_third_cache = best.has_third_cache || core.has_third_cache;
  }
  return static_cast<int>(std::ranges::count_if(cores, [&](const auto& entry) {
    const Core& core = entry.second;
    return 2 * core.capacity >= best.capacity && core.has_third_cache == best.has_third_cache;
  }));
}

std::vector<int> AllowedCpus() {
  std::vector<int> cpus;
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    cpus.resize(std::thread::hardware_concurrency());
    std::iota(cpus.begin(), cpus.end(), 0);
    return cpus;
  }
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace

int UsefulCores(std::span<const int> cpus, const std::filesystem::path& root) {
  const double cores = FastCores(CoresOf(cpus, root));
  // The quota is rounded down, since a control group that exceeds it is throttled for the rest of
  // the period.
  return std::max(1, static_cast<int>(std::min(cores, CpuQuota(root).value_or(cores))));
}

int DefaultThreadCount() { return UsefulCores(AllowedCpus(), "/"); }

}  // namespace spillway
