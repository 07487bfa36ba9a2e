#include <filesystem>
#include <fstream>
#include <string>

#include "kernels/cuda/card.h"

namespace spillway::cuda {
namespace {

std::string FirstWord(const std::filesystem::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

}  // namespace

bool HasNvidiaGpu() {
  std::error_code ignored;
  // The second is where WSL2 puts the Windows driver's library.
  for (const char* path : {"/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so.1"}) {
    if (std::filesystem::exists(path, ignored)) return true;
  }
  for (const auto& device : std::filesystem::directory_iterator("/sys/bus/pci/devices", ignored)) {
    const bool is_display = FirstWord(device.path() / "class").starts_with("0x03");
    if (is_display && FirstWord(device.path() / "vendor") == "0x10de") return true;
  }
  return false;
}

}  // namespace spillway::cuda
