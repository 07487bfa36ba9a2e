#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "engine/text/tokenizer/bpe/merge_windows.h"

namespace spillway {

// The state of encoding one text: its ids so far, and the limits on them.
struct Encoding {
  [[nodiscard]] bool too_long() const { return ids.size() > max_ids; }
  [[nodiscard]] bool IsReserved(int32_t id) const {
    return static_cast<size_t>(id) < reserved.size() && reserved[id];
  }

  std::vector<int32_t> ids;
  size_t max_ids = SIZE_MAX;
  std::vector<bool> reserved;  // by id: the tokens that no merge may make
  MergeScratch scratch;
};

// A tokenizer's tokens, and the algorithm that splits a word into them. It is thread-safe.
class Vocabulary {
 public:
  virtual ~Vocabulary() = default;

  // Appends the word's ids in about linear time, and may stop once the encoding is too long. The
  // word must be shorter than 2 GiB.
  virtual absl::Status Encode(std::string_view word, Encoding& encoding) const = 0;

  [[nodiscard]] std::optional<int32_t> Find(std::string_view token) const {
    const auto found = ids_.find(absl::string_view(token.data(), token.size()));
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }
  // The text of each token, by id. An unused id has an empty string.
  [[nodiscard]] virtual std::vector<std::string> Spellings() const = 0;

 protected:
  static constexpr int32_t kNone = -1;

  [[nodiscard]] int32_t IdOf(std::string_view token) const { return Find(token).value_or(kNone); }

  absl::flat_hash_map<std::string, int32_t> ids_;
};

}  // namespace spillway
