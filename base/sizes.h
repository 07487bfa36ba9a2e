#pragma once

#include <cstddef>
#include <string>
#include <type_traits>

namespace spillway {

template <typename T>
constexpr T CeilDiv(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T RoundUp(T value, std::type_identity_t<T> multiple) {
  return CeilDiv(value, multiple) * multiple;
}

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kGiB = 1024 * kMiB;

// Returns text like "1.5GiB", which size flags accept. It rounds up, so that a size quoted in a
// message is always enough.
std::string FormatBytes(size_t bytes);

}  // namespace spillway
