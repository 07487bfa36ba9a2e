#include "base/host_limits.h"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <map>
#include <numeric>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"
#include "base/sizes.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

// Nothing if the file is missing or says that there is no limit ("max" or -1).
std::optional<int64_t> ReadNumber(const fs::path& path, int index = 0) {
  std::ifstream file(path);
  int64_t number = -1;
  for (int i = 0; i <= index; ++i) file >> number;
  return file && number >= 0 ? std::optional(number) : std::nullopt;
}

// From a file whose lines read "name number".
std::optional<int64_t> ReadField(const fs::path& path, const std::string& name) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    std::string word;
    int64_t number = 0;
    if (words >> word >> number && word == name) return number;
  }
  return std::nullopt;
}

// This process's group and its ancestors, all of whose limits apply, in both versions' trees.
// A container may see its own group as the top, so some of these folders may not exist.
std::vector<fs::path> ControlGroupFolders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    const bool unified = fields[1].empty();
    if (!unified && std::ranges::count(controllers, controller) == 0) continue;
    folders.push_back(root / "sys/fs/cgroup" / (unified ? "" : controller));
    for (const fs::path& part : fs::path(fields[2]).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

std::optional<int64_t> RoomInGroup(const fs::path& folder) {
  const std::optional<int64_t> unified_limit = ReadNumber(folder / "memory.max");
  const auto limit = unified_limit ? unified_limit : ReadNumber(folder / "memory.limit_in_bytes");
  if (!limit) return std::nullopt;
  int64_t used =
      ReadNumber(folder / (unified_limit ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
  // The kernel drops cached files, such as a model just downloaded, before it enforces the limit.
  const std::string prefix = unified_limit ? "" : "total_";
  used -= ReadField(folder / "memory.stat", prefix + "active_file").value_or(0);
  used -= ReadField(folder / "memory.stat", prefix + "inactive_file").value_or(0);
  return *limit - std::clamp<int64_t>(used, 0, *limit);
}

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

size_t AvailableHostMemory(const fs::path& root) {
  const std::optional<int64_t> kibibytes = ReadField(root / "proc/meminfo", "MemAvailable:");
  int64_t available = kibibytes ? *kibibytes * static_cast<int64_t>(kKiB)
                                : sysconf(_SC_AVPHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const fs::path& folder : ControlGroupFolders(root, "memory")) {
    available = std::min(available, RoomInGroup(folder).value_or(available));
  }
  return static_cast<size_t>(available);
}

size_t UsableHostMemory() {
  const size_t available = AvailableHostMemory();
  const size_t headroom = std::clamp(available / 8, 128 * kMiB, 4 * kGiB);
  return available - std::min(headroom, available / 2);
}

size_t TotalHostMemory() {
  return static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

size_t HostMemoryLimit(const fs::path& root) {
  auto limit = static_cast<int64_t>(TotalHostMemory());
  for (const fs::path& folder : ControlGroupFolders(root, "memory")) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      limit = std::min(limit, ReadNumber(folder / file).value_or(limit));
    }
  }
  return static_cast<size_t>(limit);
}

std::optional<double> CpuQuota(const fs::path& root) {
  std::optional<double> tightest;
  for (const fs::path& folder : ControlGroupFolders(root, "cpu")) {
    std::optional<int64_t> quota = ReadNumber(folder / "cpu.max");
    const auto period =
        quota ? ReadNumber(folder / "cpu.max", 1) : ReadNumber(folder / "cpu.cfs_period_us");
    if (!quota) quota = ReadNumber(folder / "cpu.cfs_quota_us");
    if (!quota || !period || *period == 0) continue;
    const double cores = static_cast<double>(*quota) / static_cast<double>(*period);
    tightest = std::min(cores, tightest.value_or(cores));
  }
  return tightest;
}

int UsefulCores(std::span<const int> cpus, const std::filesystem::path& root) {
  const double cores = FastCores(CoresOf(cpus, root));
  // The quota is rounded down, since a control group that exceeds it is throttled for the rest of
  // the period.
  return std::max(1, static_cast<int>(std::min(cores, CpuQuota(root).value_or(cores))));
}

int DefaultThreadCount() { return UsefulCores(AllowedCpus(), "/"); }

}  // namespace spillway
