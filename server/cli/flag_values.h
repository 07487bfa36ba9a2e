#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/status.h"

namespace spillway {

struct DeviceChoice {
  enum class Kind : uint8_t { kAuto, kCpu, kCuda };
  Kind kind = Kind::kAuto;
  int index = 0;
};

// "auto", "cpu", "cuda" or "cuda:N".
absl::StatusOr<DeviceChoice> ParseDeviceChoice(std::string_view text);

// A positive size such as "512KiB", "1.5GiB", "8GB" (powers of 1000), "8G" (of 1024) or "4096".
absl::StatusOr<size_t> ParseByteSize(std::string_view text);
// Like ParseByteSize, but also accepts "0" with any unit.
absl::StatusOr<size_t> ParseByteSizeOrZero(std::string_view text);

// A whole number such as "4096", "32k" or "1M". In either case, k is 1024 and M is 1024 k.
absl::StatusOr<int> ParseTokenCount(std::string_view text, int least, int most);

// "max-batch" gives "SPILLWAY_MAX_BATCH".
std::string VariableOfFlag(std::string_view flag);

}  // namespace spillway
