#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "engine/text/tokenizer/sentencepiece/piece_normalizer.h"

namespace spillway {

// The contents of a tokenizer.model. It is read here because Debian's libsentencepiece exports an
// older Protobuf than gRPC's, and a program that links both crashes.
struct PieceFile {
  // The numbers are the file's.
  enum class Kind : uint8_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };
  struct Piece {
    std::string text;  // valid UTF-8, and not empty
    float score = 0;
    Kind kind = Kind::kNormal;
  };

  // An error reads on from the file's name.
  static absl::StatusOr<PieceFile> Read(std::string_view file);

  std::vector<Piece> pieces;  // by id
  bool merges_pairs = false;  // BPE, not unigram
  bool adds_prefix = true;
  PieceNormalizer normalizer;
};

}  // namespace spillway
