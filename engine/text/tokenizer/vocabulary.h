#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "engine/text/tokenizer/bpe/merge_windows.h"

namespace spillway {

// The tokens of one text so far, and what they are held to.
struct Encoding {
  [[nodiscard]] bool too_long() const { return ids.size() > most_ids; }
  [[nodiscard]] bool IsReserved(int32_t id) const {
    return static_cast<size_t>(id) < reserved.size() && reserved[id];
  }

  std::vector<int32_t> ids;
  size_t most_ids = SIZE_MAX;
  std::vector<bool> reserved;  // by id: the tokens that no merge may make
  MergeScratch scratch;
};

// A tokenizer's tokens, and the rule that cuts a word into them. Safe on any thread.
class Vocabulary {
 public:
  virtual ~Vocabulary() = default;

  // Appends the word's ids in about linear time, and may stop once the encoding is too long. The
  // word must be shorter than 2 GiB.
  virtual absl::Status Encode(std::string_view word, Encoding& encoding) const = 0;

  [[nodiscard]] virtual std::optional<int32_t> Find(std::string_view token) const = 0;
  // By id, with an empty string for an unused one.
  [[nodiscard]] virtual std::vector<std::string> Spellings() const = 0;
};

}  // namespace spillway
