#include "base/sizes.h"

#include <fmt/core.h>

namespace spillway {

std::string FormatBytes(size_t bytes) {
  if (bytes < kKiB) return fmt::format("{}B", bytes);
  const size_t unit = bytes >= kGiB ? kGiB : bytes >= kMiB ? kMiB : kKiB;
  const char* name = unit == kGiB ? "GiB" : unit == kMiB ? "MiB" : "KiB";
  const size_t tenths = bytes / unit * 10 + CeilDiv(bytes % unit * 10, unit);
  if (tenths % 10 == 0) return fmt::format("{}{}", tenths / 10, name);
  return fmt::format("{}.{}{}", tenths / 10, tenths % 10, name);
}

}  // namespace spillway
