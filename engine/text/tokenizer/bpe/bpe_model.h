#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/json_fields.h"
#include "engine/text/tokenizer/vocabulary.h"

namespace spillway {

// Byte-pair encoding: a vocabulary and its ranked merges.
class BpeModel final : public Vocabulary {
 public:
  struct Options {
    bool ignores_merges = false;  // a word that is a token is taken whole
    bool byte_fallback = false;
  };

  // Reads the "model" of tokenizer.json. `file` names the source of the merges in errors. The
  // vocabulary and the merges are large, so they are read directly, and an entry of the wrong type
  // throws json::exception.
  static absl::StatusOr<std::unique_ptr<BpeModel>> FromJson(
      const JsonFields& model, std::string_view file = "tokenizer.json");
  // Takes a GGUF file's tokens, by id and in UTF-8, and its merges as "left right". An error's
  // message is only the fault, without a remedy.
  static absl::StatusOr<std::unique_ptr<BpeModel>> FromLists(std::span<const std::string> tokens,
                                                             std::span<const std::string> merges,
                                                             Options options);

  absl::Status Encode(std::string_view word, Encoding& encoding) const override;
  [[nodiscard]] std::vector<std::string> Spellings() const override;

 private:
  struct Merge {
    int32_t left;
    int32_t right;
    int32_t result;
  };

  absl::Status ReadVocabulary(const nlohmann::json& vocabulary);
  absl::Status ReadMerges(const nlohmann::json& merges, std::string_view file);
  // Returns nothing if a side or the result is no token. `joined` is scratch.
  std::optional<Merge> FindMerge(std::string_view left, std::string_view right,
                                 std::string& joined) const;
  void IndexCharacters(bool byte_fallback);

  void SplitIntoSymbols(std::string_view word, MergeScratch& scratch) const;
  void QueueMerge(int32_t left, MergeScratch& scratch) const;
  void ApplyMerges(Encoding& encoding) const;

  std::vector<Merge> merges_;                      // by rank
  absl::flat_hash_map<uint64_t, uint32_t> ranks_;  // by pair of ids
  // The characters of byte-level vocabularies are looked up here, which is faster than hashing.
  std::array<int32_t, 512> low_character_ids_{};
  std::array<int32_t, 256> fallback_byte_ids_{};
  int32_t unknown_id_ = kNone;
  size_t least_size_ = 0;  // counts tokens without text at the end
  bool fuses_unknown_ = false;
  bool ignores_merges_ = false;
};

}  // namespace spillway
