#include "engine/text/tokenizer/sentencepiece/model_file.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/functional/function_ref.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

// A field of a Protobuf message.
struct WireField {
  uint64_t tag = 0;
  uint64_t integer = 0;
  std::string_view bytes;
};

constexpr uint64_t IntegerTag(uint64_t number) { return number << 3; }
constexpr uint64_t BytesTag(uint64_t number) { return (number << 3) | 2; }
constexpr uint64_t FloatTag(uint64_t number) { return (number << 3) | 5; }

constexpr uint64_t kPieceTag = BytesTag(1);
constexpr uint64_t kPieceTextTag = BytesTag(1);
constexpr uint64_t kPieceScoreTag = FloatTag(2);
constexpr uint64_t kPieceKindTag = IntegerTag(3);
constexpr uint64_t kTrainerTag = BytesTag(2);
constexpr uint64_t kAlgorithmTag = IntegerTag(3);
constexpr uint64_t kSpaceAsSuffixTag = IntegerTag(24);
constexpr uint64_t kNormalizerTag = BytesTag(3);
constexpr uint64_t kCharacterMapTag = BytesTag(2);
constexpr uint64_t kAddsPrefixTag = IntegerTag(3);
constexpr uint64_t kRemoveExtraSpacesTag = IntegerTag(4);
constexpr uint64_t kEscapeSpacesTag = IntegerTag(5);

bool TakeVarint(std::string_view& rest, uint64_t& value) {
  value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest.front());
    rest.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return true;
  }
  return false;
}

// Returns false if the message is malformed, or if `visit` returns false.
bool VisitWireFields(std::string_view rest, absl::FunctionRef<bool(const WireField&)> visit) {
  while (!rest.empty()) {
    WireField field;
    if (!TakeVarint(rest, field.tag) || field.tag > UINT32_MAX) return false;
    const uint64_t type = field.tag & 7;
    uint64_t size = type == 5 ? 4 : 8;
    if (type == 0 || type == 2) {
      if (!TakeVarint(rest, field.integer)) return false;
      size = type == 2 ? field.integer : 0;
    } else if (type != 1 && type != 5) {
      return false;
    }
    if (size > rest.size()) return false;
    field.bytes = rest.substr(0, size);
    rest.remove_prefix(size);
    if (!visit(field)) return false;
  }
  return true;
}

bool ReadPiece(std::string_view message, PieceFile::Piece& piece) {
  constexpr size_t kLongestPiece = 2048;  // the trainer allows 512 characters
  const auto read = [&](const WireField& field) {
    if (field.tag == kPieceTextTag) piece.text = field.bytes;
    if (field.tag == kPieceScoreTag) std::memcpy(&piece.score, field.bytes.data(), sizeof(float));
    if (field.tag != kPieceKindTag) return true;
    if (field.integer < 1 || field.integer > 6) return false;
    piece.kind = static_cast<PieceFile::Kind>(field.integer);
    return true;
  };
  return VisitWireFields(message, read) && !std::isnan(piece.score) && !piece.text.empty() &&
         piece.text.size() <= kLongestPiece && IsValidUtf8(piece.text);
}

}  // namespace

absl::StatusOr<PieceFile> PieceFile::Parse(std::string_view contents, std::string_view name) {
  constexpr size_t kMaxPieces = size_t{1} << 22;
  constexpr uint64_t kUnigram = 1;
  constexpr uint64_t kBpe = 2;
  PieceFile result;
  uint64_t algorithm = kUnigram;
  bool has_normalizer = false;
  bool usual_spaces = true;
  const auto read_trainer = [&](const WireField& field) {
    if (field.tag == kAlgorithmTag) algorithm = field.integer;
    if (field.tag == kSpaceAsSuffixTag && field.integer != 0) usual_spaces = false;
    return true;
  };
  const auto read_normalizer = [&](const WireField& field) {
    has_normalizer = true;
    if (field.tag == kAddsPrefixTag) result.adds_prefix = field.integer != 0;
    if (field.tag == kRemoveExtraSpacesTag)
      result.normalizer.removes_extra_spaces = field.integer != 0;
    if (field.tag == kEscapeSpacesTag && field.integer == 0) usual_spaces = false;
    return field.tag != kCharacterMapTag || result.normalizer.SetCharacterMap(field.bytes);
  };
  const auto read = [&](const WireField& field) {
    if (field.tag == kTrainerTag) return VisitWireFields(field.bytes, read_trainer);
    if (field.tag == kNormalizerTag) return VisitWireFields(field.bytes, read_normalizer);
    if (field.tag != kPieceTag) return true;
    return result.pieces.size() < kMaxPieces &&
           ReadPiece(field.bytes, result.pieces.emplace_back());
  };
  // The normalizer is written last, so a file cut between two pieces lacks it.
  if (!VisitWireFields(contents, read) || !has_normalizer ||
      std::ranges::count(result.pieces, Kind::kUnknown, &Piece::kind) != 1) {
    return InvalidArgument("{} is cut, damaged or no SentencePiece model; download it again", name);
  }
  if (!usual_spaces || (algorithm != kUnigram && algorithm != kBpe)) {
    return InvalidArgument(
        "{} is not a BPE or unigram model with ▁ before words; add the model's tokenizer.json",
        name);
  }
  result.is_bpe = algorithm == kBpe;
  return result;
}

}  // namespace spillway
