#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

namespace spillway {

// Where a cache miss is computed. kAuto splits each layer's misses by their measured costs.
enum class MissPath : uint8_t { kAuto, kGpu, kCpu };

struct ExpertOptions {
  // A cap on the device's cache. If it is below the experts' size, they are offloaded.
  std::optional<size_t> cache_bytes;
  std::optional<size_t> host_bytes;    // default: the RAM that is available, less headroom
  std::optional<size_t> pinned_bytes;  // default: as much as the driver allows
  MissPath misses = MissPath::kAuto;
  bool prefetch = true;
  int threads = 1;  // for computing misses

  std::filesystem::path file_folder;  // of the disk tier
  std::string model_name;             // goes into the file's name
  // If set, each step of one token appends a line with its choices in every layer.
  std::filesystem::path routing_trace;

  // A read or a CPU job that makes no progress for this long is stuck.
  std::chrono::milliseconds stall_timeout = std::chrono::seconds(30);
  // Reports slow work during loading, such as writing the disk tier's file.
  std::function<void(const std::string&)> tell_user = [](const std::string&) {};
};

}  // namespace spillway
