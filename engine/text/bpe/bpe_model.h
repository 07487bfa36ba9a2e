#pragma once

#include <array>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "kernels/api/status.h"

namespace spillway {

// The "model" of tokenizer.json: a vocabulary and its ranked merges. Safe on any thread.
class BpeModel {
 public:
  // Working memory, kept between words to spare allocations. One for each thread.
  struct Scratch {
    struct Symbol {
      int32_t id;  // kNone once merged into the symbol before
      int32_t previous;
      int32_t next;
    };
    std::vector<Symbol> symbols;
    // A heap of possible merges: the rank in the upper half, the left symbol in the lower.
    std::vector<uint64_t> candidates;
  };

  static absl::StatusOr<BpeModel> FromJson(const nlohmann::json& model);

  // Appends the word's ids, in O(n log n) time. The word must be shorter than 2 GiB.
  void Encode(std::string_view word, Scratch& scratch, std::vector<int32_t>& ids) const;

  [[nodiscard]] std::optional<int32_t> Find(std::string_view token) const;
  // By id, with an empty string for an unused one.
  [[nodiscard]] std::vector<std::string> Spellings() const;

 private:
  static constexpr int32_t kNone = -1;

  struct Merge {
    int32_t left;
    int32_t right;
    int32_t result;
  };

  absl::Status ReadVocabulary(const nlohmann::json& vocabulary);
  absl::Status ReadMerges(const nlohmann::json& merges);
  void ReadFallbacks(const nlohmann::json& model);

  [[nodiscard]] int32_t IdOf(std::string_view token) const;
  void SplitIntoSymbols(std::string_view word, Scratch& scratch) const;
  void OfferMerge(int32_t left, Scratch& scratch) const;
  void ApplyMerges(Scratch& scratch) const;

  absl::flat_hash_map<std::string, int32_t> ids_;
  std::vector<Merge> merges_;                      // by rank
  absl::flat_hash_map<uint64_t, uint32_t> ranks_;  // by pair of ids
  // The ids of the characters that byte-level vocabularies use, which skip the hash table.
  std::array<int32_t, 512> low_character_ids_{};
  std::array<int32_t, 256> fallback_byte_ids_{};
  int32_t unknown_id_ = kNone;
  bool fuses_unknown_ = false;
  bool ignores_merges_ = false;
};

}  // namespace spillway
