#pragma once

#include <array>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/text/sentencepiece/model_file.h"
#include "engine/text/vocabulary.h"

namespace spillway {

// The vocabulary of a tokenizer.model, BPE or unigram. Words come with "▁" for each space, a
// prefixed one included.
class PieceModel final : public Vocabulary {
 public:
  explicit PieceModel(PieceFile file);

  absl::Status Encode(std::string_view word, WordScratch& scratch,
                      std::vector<int32_t>& ids) const override;
  [[nodiscard]] std::optional<int32_t> Find(std::string_view token) const override;
  [[nodiscard]] std::vector<std::string> Spellings() const override;

 private:
  static constexpr int32_t kNone = -1;

  void RankByScore();
  // The id of a normal piece, else kNone.
  [[nodiscard]] int32_t NormalId(std::string_view text) const;
  // Each leaves a chain of symbols from index 0 on. A symbol's index is that of its first byte.
  void MergePairs(std::string_view text, WordScratch& scratch) const;
  void FindLikeliestCut(std::string_view text, WordScratch& scratch) const;

  PieceFile file_;
  absl::flat_hash_map<std::string, int32_t> ids_;
  std::vector<uint32_t> ranks_;  // by id; the best score is 0, and equal scores share a rank
  std::array<int32_t, 256> byte_ids_{};
  bool has_bytes_ = true;
  int32_t unknown_id_ = 0;
  float lowest_score_ = 0;
  size_t longest_piece_ = 0;
};

}  // namespace spillway
