#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "engine/checkpoint/gguf/ggml_types.h"
#include "engine/quantize/output/safetensors_writer.h"

namespace spillway {

// llama.cpp insists on each key's exact type.
using GgufKeyValue = std::variant<uint16_t, uint32_t, int32_t, float, bool, std::string,
                                  std::vector<int32_t>, std::vector<std::string>>;
using GgufKeyList = std::vector<std::pair<std::string, GgufKeyValue>>;

struct GgufTensorToWrite {
  std::string name;
  const GgmlType* type = nullptr;
  TensorShape shape;                 // outermost first
  std::vector<TensorToWrite> parts;  // their bytes follow each other, as a layer's experts do

  [[nodiscard]] size_t bytes() const;
};

// Writes a new file. A failed write leaves none behind.
absl::Status WriteGguf(const std::filesystem::path& path, const GgufKeyList& keys,
                       const std::vector<GgufTensorToWrite>& tensors);

}  // namespace spillway
