#include "kernels/cpu/processor.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <fstream>

#include "absl/strings/ascii.h"

namespace spillway {
namespace {

#if defined(__x86_64__)
// Linux lets a process use the tile registers only after it has asked, since they enlarge its
// signal frames.
bool EnableAmx() {
  constexpr unsigned kBFloatAndTiles = 1U << 22 | 1U << 24;
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  unsigned unused = 0;
  unsigned features = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 &&
         (features & kBFloatAndTiles) == kBFloatAndTiles &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#endif

}  // namespace

bool HasAvx512() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#else
  return false;
#endif
}

const KernelSet* KernelsFor(InstructionSet instruction_set) {
#if defined(__x86_64__)
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("f16c");
  const bool has_avx512_vnni = HasAvx512() && __builtin_cpu_supports("avx512vnni");
  if (instruction_set == InstructionSet::kAvx2 && has_avx2) return &avx2::kKernels;
  if (instruction_set == InstructionSet::kAvxVnni && has_avx2 &&
      __builtin_cpu_supports("avxvnni")) {
    return &avx_vnni::kKernels;
  }
  if (instruction_set == InstructionSet::kAvx512Vnni && has_avx2 && has_avx512_vnni) {
    return &avx512_vnni::kKernels;
  }
  if (instruction_set == InstructionSet::kAmx && has_avx2 && has_avx512_vnni) {
    static const bool has_amx = EnableAmx();
    if (has_amx) return &avx512_vnni::kAmxKernels;
  }
#endif
  return instruction_set == InstructionSet::kPortable ? &portable::kKernels : nullptr;
}

const KernelSet& BestKernels() {
  for (const InstructionSet instruction_set : {InstructionSet::kAmx, InstructionSet::kAvx512Vnni,
                                               InstructionSet::kAvxVnni, InstructionSet::kAvx2}) {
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

}  // namespace spillway
