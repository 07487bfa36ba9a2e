#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/status.h"
#include "engine/checkpoint/gguf/ggml_types.h"

namespace spillway {

// A key's value. Integers of every width are widened, a u64 above 2^63 wraps, and a list of bools
// reads as integers. Strings are bytes, which need not be UTF-8. std::monostate stands for a list
// of lists, whose contents nothing needs.
using GgufValue = std::variant<std::monostate, bool, int64_t, double, std::string,
                               std::vector<int64_t>, std::vector<double>, std::vector<std::string>>;

struct GgufTensor {
  std::string name;
  std::vector<int64_t> shape;  // outermost first, which is the reverse of the file's order
  const GgmlType* type = nullptr;
  uint64_t offset = 0;  // from the start of the file
  uint64_t bytes = 0;
};

struct GgufHeader {
  std::map<std::string, GgufValue, std::less<>> keys;
  std::vector<GgufTensor> tensors;  // with distinct names, and apart from each other
  uint64_t least_file_bytes = 0;    // where the last tensor ends, or else the header

  [[nodiscard]] bool Has(std::string_view key) const { return keys.contains(key); }
  // Returns null if the key is absent or has another type. T is one of GgufValue's.
  template <typename T>
  [[nodiscard]] const T* Find(std::string_view key) const {
    const auto entry = keys.find(key);
    return entry == keys.end() ? nullptr : std::get_if<T>(&entry->second);
  }
};

inline constexpr size_t kMaxGgufTensors = 1 << 18;
// A longer header is refused, so no caller needs to fetch more than this.
inline constexpr size_t kMaxGgufHeaderBytes = size_t{128} << 20;

// Parses the header at the start of `bytes`, which may be only the beginning of a file. Returns
// nothing if the header continues past them. The caller compares least_file_bytes with the file's
// size. An error's message continues a sentence that starts with the file's name, and gives a
// remedy.
absl::StatusOr<std::optional<GgufHeader>> ParseGgufHeader(std::span<const std::byte> bytes);

}  // namespace spillway
