#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <span>
#include <string>

#include "kernels/api/expert_ops.h"

namespace spillway {

// Appends a JSON line for each token: {"tok": n, "layers": [[expert, ...], ...]}.
class RoutingTrace {
 public:
  // With an empty path it writes nothing.
  explicit RoutingTrace(const std::filesystem::path& path) {
    if (!path.empty()) file_.open(path, std::ios::app);
  }

  void Add(int layer, int layers, std::span<const Choice> choices) {
    if (!file_.is_open()) return;
    if (layer == 0) line_ = fmt::format(R"({{"tok": {}, "layers": [)", tokens_++);
    for (const char* lead = layer == 0 ? "[" : ", ["; const Choice& choice : choices) {
      line_ += fmt::format("{}{}", lead, choice.expert);
      lead = ", ";
    }
    line_ += ']';
    if (layer == layers - 1) file_ << line_ << "]}\n" << std::flush;
  }

 private:
  std::ofstream file_;
  std::string line_;
  uint64_t tokens_ = 0;
};

}  // namespace spillway
