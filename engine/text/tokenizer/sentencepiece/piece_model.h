#pragma once

#include <array>
#include <string>
#include <vector>

#include "engine/text/tokenizer/sentencepiece/model_file.h"
#include "engine/text/tokenizer/vocabulary.h"

namespace spillway {

// The vocabulary of a SentencePiece tokenizer.model, BPE or unigram. The words that it is given
// have "▁" for each space, including the one that is added at the start.
class PieceModel final : public Vocabulary {
 public:
  explicit PieceModel(PieceFile file);

  absl::Status Encode(std::string_view word, Encoding& encoding) const override;
  [[nodiscard]] std::vector<std::string> Spellings() const override;

 private:
  void RankByScore();
  // Returns kNone unless the text is a normal piece that the encoding may contain.
  [[nodiscard]] int32_t NormalId(std::string_view text, const Encoding& encoding) const;
  // Adds a piece. For kNone, it adds the fallback bytes of the character `text`, or the unknown
  // token.
  void AddPiece(int32_t id, std::string_view text, int32_t start,
                std::vector<MergeScratch::Token>& tokens) const;
  // This leaves its tokens in the encoding's scratch, for MergeInWindows.
  void EncodeBpe(std::string_view text, Encoding& encoding) const;
  void EncodeUnigram(std::string_view text, Encoding& encoding) const;

  PieceFile file_;
  std::vector<uint32_t> ranks_;  // by id; the best score is 0, and equal scores share a rank
  std::array<int32_t, 256> byte_ids_{};
  bool has_bytes_ = true;
  int32_t unknown_id_ = 0;
  float lowest_score_ = 0;
  size_t longest_piece_ = 0;
};

}  // namespace spillway
