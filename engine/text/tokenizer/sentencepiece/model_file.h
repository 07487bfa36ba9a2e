#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "engine/text/tokenizer/sentencepiece/piece_normalizer.h"

namespace spillway {

// The contents of SentencePiece's tokenizer.model. It is parsed here because Debian's
// libsentencepiece exports an older Protobuf than gRPC's, and a program that links both crashes.
struct PieceFile {
  // The values are those in the file.
  enum class Kind : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };
  struct Piece {
    std::string text;  // valid UTF-8, and not empty
    float score = 0;
    Kind kind = Kind::kNormal;
  };

  // `name` is used in the errors.
  static absl::StatusOr<PieceFile> Parse(std::string_view contents, std::string_view name);

  std::vector<Piece> pieces;  // by id
  bool is_bpe = false;        // otherwise unigram
  bool adds_prefix = true;
  PieceNormalizer normalizer;
};

}  // namespace spillway
