#include "kernels/cuda/card_memory.h"

#include <dlfcn.h>

#include <array>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <sstream>
#include <string>

namespace spillway {
namespace {

// NVML, whose header is not part of every toolkit. It stays loaded, since it starts threads.
class ManagementLibrary {
 public:
  // False if the library or the function is absent, or reports an error.
  template <typename... Args>
  bool Call(const char* name, Args... args) const {
    void* function = library_ == nullptr ? nullptr : dlsym(library_, name);
    return function != nullptr && reinterpret_cast<int (*)(Args...)>(function)(args...) == 0;
  }

 private:
  void* library_ = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
};

// A number or a UUID. NVML knows nothing of CUDA_VISIBLE_DEVICES.
std::string VisibleCardId(int index) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible == nullptr) return std::to_string(index);
  std::istringstream list(visible);
  std::string id;
  for (int i = 0; i <= index; ++i) {
    if (!std::getline(list, id, ',')) return "";
  }
  return id;
}

bool FindManagedCard(const ManagementLibrary& nvml, const std::string& id, void** card) {
  unsigned number = 0;
  if (std::from_chars(id.data(), id.data() + id.size(), number).ec == std::errc()) {
    return nvml.Call("nvmlDeviceGetHandleByIndex_v2", number, card);
  }
  return nvml.Call("nvmlDeviceGetHandleByUUID", id.c_str(), card);
}

}  // namespace

absl::StatusOr<DeviceInfo> EstimateCard(int index) {
  struct {
    uint64_t total = 0;
    uint64_t free = 0;
    uint64_t used = 0;
  } memory;
  const ManagementLibrary nvml;
  void* card = nullptr;
  std::array<char, 96> name = {};
  if (!nvml.Call("nvmlInit_v2") || !FindManagedCard(nvml, VisibleCardId(index), &card) ||
      !nvml.Call("nvmlDeviceGetMemoryInfo", card, &memory) ||
      !nvml.Call("nvmlDeviceGetName", card, name.data(), unsigned{name.size() - 1})) {
    return absl::NotFoundError(fmt::format("the NVIDIA driver reports no GPU {}", index));
  }
  // Starting CUDA takes memory too, and more on larger cards.
  const size_t context = std::clamp<size_t>(memory.total / 128, 192 * kMiB, 640 * kMiB);
  DeviceInfo info = NominalCard();
  info.name = fmt::format("cuda:{} ({})", index, name.data());
  info.total_memory = memory.total;
  info.usable_memory = memory.free - std::min(memory.free, context + CardHeadroom(memory.total));
  return info;
}

}  // namespace spillway
