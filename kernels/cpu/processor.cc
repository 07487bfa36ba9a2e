#include "kernels/cpu/processor.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <thread>

#include "absl/strings/ascii.h"
#include "kernels/reference/host_limits.h"

namespace spillway {
namespace {

// Hardware threads of one core share its vector units, so a second one adds only hand-overs.
int AllowedPhysicalCores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    return static_cast<int>(std::thread::hardware_concurrency());
  }
  std::set<std::string> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    std::ifstream file(
        fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    std::string siblings;
    cores.insert(file >> siblings ? siblings : std::to_string(cpu));
  }
  return static_cast<int>(cores.size());
}

}  // namespace

const KernelSet* KernelsFor(InstructionSet instruction_set) {
#if defined(__x86_64__)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("f16c");
  const bool has_avx512_vnni =
      __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512vnni");
  if (instruction_set == InstructionSet::kAvx2 && has_avx2) return &avx2::kKernels;
  if (instruction_set == InstructionSet::kAvxVnni && has_avx2 &&
      __builtin_cpu_supports("avxvnni")) {
    return &avx_vnni::kKernels;
  }
  if (instruction_set == InstructionSet::kAvx512Vnni && has_avx2 && has_avx512_vnni) {
    return &avx512_vnni::kKernels;
  }
#endif
  return instruction_set == InstructionSet::kPortable ? &portable::kKernels : nullptr;
}

const KernelSet& BestKernels() {
  for (const InstructionSet instruction_set :
       {InstructionSet::kAvx512Vnni, InstructionSet::kAvxVnni, InstructionSet::kAvx2}) {
    if (const KernelSet* kernels = KernelsFor(instruction_set)) return *kernels;
  }
  return portable::kKernels;
}

std::string ProcessorName() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with("model name")) continue;
    std::string name = line.substr(line.find(':') + 1);
    absl::RemoveExtraAsciiWhitespace(&name);
    return name;
  }
  return "";
}

int DefaultThreadCount() {
  const double cores = AllowedPhysicalCores();
  // Rounded down: a group that passes its quota is stopped for the rest of the period.
  return std::max(1, static_cast<int>(std::min(cores, CpuQuota().value_or(cores))));
}

}  // namespace spillway
