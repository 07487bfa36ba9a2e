#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/status.h"
#include "engine/checkpoint/tensor.h"

namespace spillway {

// A tensor that is produced piece by piece, so that it never has to fit in memory.
struct TensorToWrite {
  // Fills the piece that starts `offset` bytes into the tensor. Pieces start at multiples of 8
  // bytes, in the tensor and in memory, and their bounds depend only on the tensor's size.
  using Fill = std::function<void(size_t offset, std::span<std::byte> piece)>;

  std::string name;
  std::string type;  // one that ElementBytes knows
  TensorShape shape;
  Fill fill;

  [[nodiscard]] size_t bytes() const;
};

// Writes a new file, with every tensor aligned to its element.
absl::Status WriteSafetensors(const std::filesystem::path& path,
                              std::vector<TensorToWrite> tensors);

}  // namespace spillway
