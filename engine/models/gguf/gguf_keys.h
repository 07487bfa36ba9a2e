#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"
#include "engine/checkpoint/gguf/gguf_header.h"

namespace spillway {

// Reads the keys that begin with an architecture's name; the methods take the rest of a key. A
// getter returns nothing for an absent key and for a fault, and status() reports the first fault.
// The header must outlive it.
class GgufKeys {
 public:
  GgufKeys(const GgufHeader& header, std::string_view architecture)
      : header_(header), prefix_(std::string(architecture) + ".") {}

  [[nodiscard]] std::string FullName(std::string_view key) const {
    return prefix_ + std::string(key);
  }
  [[nodiscard]] bool Has(std::string_view key) const { return header_.Has(FullName(key)); }

  // These also read a list that gives every layer the same value. Booleans read as 0 and 1.
  std::optional<double> Number(std::string_view key);
  std::optional<int> Count(std::string_view key);
  // Returns 1 for a fault.
  int RequiredCount(std::string_view key);
  std::optional<std::string> String(std::string_view key);
  // Returns null unless the key is a list of integers or booleans, and records no fault.
  const std::vector<int64_t>* List(std::string_view key);

  // Accepts a key that is absent, or has one of the values at which it changes nothing.
  void ExpectNeutral(std::string_view key, std::initializer_list<double> neutral);
  // Accepts every key that begins with `start`.
  void Ignore(std::string_view start);

  // `problem` continues a sentence that starts with the key.
  void RejectAsCorrupt(std::string_view key, std::string_view problem);
  void RejectAsUnsupported(std::string_view key, std::string_view problem);

  // A key that was never read is a fault too, since it may change the computation.
  [[nodiscard]] absl::Status status() const;

 private:
  const GgufValue* Take(std::string_view key);

  const GgufHeader& header_;
  std::string prefix_;
  std::set<std::string, std::less<>> taken_;
  absl::Status fault_;
};

}  // namespace spillway
