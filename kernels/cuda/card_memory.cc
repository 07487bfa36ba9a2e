#include "kernels/cuda/card_memory.h"

#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "base/host_limits.h"

namespace spillway {
namespace {

// One of the driver's libraries. It is never unloaded, since these libraries start threads.
class DriverLibrary {
 public:
  explicit DriverLibrary(const char* file) : library_(dlopen(file, RTLD_LAZY | RTLD_LOCAL)) {}

  // False if the library or the function is absent, or reports an error.
  template <typename... Args>
  bool Call(const char* name, Args... args) const {
    void* function = library_ == nullptr ? nullptr : dlsym(library_, name);
    return function != nullptr && reinterpret_cast<int (*)(Args...)>(function)(args...) == 0;
  }

 private:
  void* library_;
};

std::string UuidText(const CUuuid& uuid) {
  std::string text;
  for (int i = 0; i < 16; ++i) {
    const bool starts_group = i == 0 || i == 4 || i == 6 || i == 8 || i == 10;
    text += fmt::format("{}{:02x}", starts_group ? "-" : "", static_cast<uint8_t>(uuid.bytes[i]));
  }
  return text;
}

// Only NVML reports free memory without a context. It numbers cards by their slots, while CUDA puts
// the fastest first and obeys CUDA_VISIBLE_DEVICES, so the card is named by its UUID.
std::optional<CardMemory> QueryNvml(const CUuuid& uuid) {
  struct {
    uint64_t total = 0;
    uint64_t free = 0;
    uint64_t used = 0;
  } memory;
  const DriverLibrary nvml("libnvidia-ml.so.1");
  if (!nvml.Call("nvmlInit_v2")) return std::nullopt;
  for (const char* kind : {"GPU", "MIG"}) {
    void* card = nullptr;
    if (nvml.Call("nvmlDeviceGetHandleByUUID", (kind + UuidText(uuid)).c_str(), &card) &&
        nvml.Call("nvmlDeviceGetMemoryInfo", card, &memory)) {
      // Starting CUDA takes memory too, and more on larger cards.
      const size_t context = std::clamp<size_t>(memory.total / 128, 192 * kMiB, 640 * kMiB);
      return CardMemory{.free = memory.free - std::min(memory.free, context),
                        .total = memory.total};
    }
  }
  return std::nullopt;
}

}  // namespace

void DescribeCardMemory(const CardMemory& memory, DeviceInfo& info) {
  info.kind = memory.integrated ? DeviceKind::kIntegratedGpu : DeviceKind::kDiscreteGpu;
  if (memory.integrated) {
    // Its driver counts the page cache as used, and a download fills that.
    info.usable_memory = UsableHostMemory();
    info.total_memory = TotalHostMemory();
    return;
  }
  // The headroom is for cuBLAS, graphs and a desktop.
  const size_t headroom = std::clamp(memory.total / 20, 384 * kMiB, 2 * kGiB);
  info.usable_memory = memory.free - std::min(memory.free, headroom);
  info.total_memory = memory.total;
}

absl::StatusOr<DeviceInfo> EstimateCard(int index) {
  const DriverLibrary driver("libcuda.so.1");
  CUdevice card = 0;
  std::array<char, 96> name = {};
  int integrated = 0;
  CUuuid uuid = {};
  std::optional<CardMemory> memory;
  if (driver.Call("cuInit", 0U) && driver.Call("cuDeviceGet", &card, index) &&
      driver.Call("cuDeviceGetName", name.data(), int{name.size() - 1}, card) &&
      driver.Call("cuDeviceGetAttribute", &integrated, CU_DEVICE_ATTRIBUTE_INTEGRATED, card) &&
      driver.Call("cuDeviceGetUuid_v2", &uuid, card)) {
    memory = integrated != 0 ? CardMemory{.integrated = true} : QueryNvml(uuid);
  }
  if (!memory) {
    return absl::NotFoundError(fmt::format("the NVIDIA driver reports no GPU {}", index));
  }
  DeviceInfo info = NominalCard();
  info.name = fmt::format("cuda:{} ({})", index, name.data());
  DescribeCardMemory(*memory, info);
  return info;
}

}  // namespace spillway
