#pragma once

#include <array>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/text/tokenizer/sentencepiece/model_file.h"
#include "engine/text/tokenizer/vocabulary.h"

namespace spillway {

// The vocabulary of a tokenizer.model, BPE or unigram. Words come with "▁" for each space, a
// prefixed one included.
class PieceModel final : public Vocabulary {
 public:
  explicit PieceModel(PieceFile file);

  absl::Status Encode(std::string_view word, Encoding& encoding) const override;
  [[nodiscard]] std::optional<int32_t> Find(std::string_view token) const override;
  [[nodiscard]] std::vector<std::string> Spellings() const override;

 private:
  static constexpr int32_t kNone = -1;

  void RankByScore();
  // The id of a normal piece that the encoding may have, else kNone.
  [[nodiscard]] int32_t NormalId(std::string_view text, const Encoding& encoding) const;
  // Adds a piece, or for kNone what stands in for the character `text`.
  void AddPiece(int32_t id, std::string_view text, int32_t start,
                std::vector<MergeScratch::Token>& tokens) const;
  // Leaves the tokens in the encoding's scratch.
  void MergePairs(std::string_view text, Encoding& encoding) const;
  void EncodeLikeliestCut(std::string_view text, Encoding& encoding) const;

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
