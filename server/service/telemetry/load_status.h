#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// How far the model's download or load has come. Like the log, it belongs to the whole process,
// and any thread may use it.

namespace spillway {

struct LoadStatus {
  std::string_view stage = "starting";  // a literal: later "downloading", "layers" or "experts"
  std::string file;                     // that is being downloaded
  uint64_t done = 0;                    // bytes, layers or experts
  uint64_t total = 0;
};

void SetLoadStatus(LoadStatus status);
LoadStatus CurrentLoadStatus();

}  // namespace spillway
