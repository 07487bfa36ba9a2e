#include "engine/text/tokenizer/sentencepiece/piece_model.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <functional>
#include <utility>

#include "engine/text/interruption.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

int32_t CharacterEnd(std::string_view text, size_t position) {
  NextCodePoint(text, position);
  return static_cast<int32_t>(position);
}

}  // namespace

PieceModel::PieceModel(PieceFile file) : file_(std::move(file)) {
  ids_.reserve(file_.pieces.size());
  for (int32_t id = 0; id < std::ssize(file_.pieces); ++id) {
    const PieceFile::Piece& piece = file_.pieces[id];
    ids_.emplace(piece.text, id);
    if (piece.kind == PieceFile::Kind::kUnknown) unknown_id_ = id;
    if (piece.kind != PieceFile::Kind::kNormal) continue;
    lowest_score_ = std::min(lowest_score_, piece.score);
    longest_piece_ = std::max(longest_piece_, piece.text.size());
  }
  for (size_t byte = 0; byte < byte_ids_.size(); ++byte) {
    byte_ids_[byte] = IdOf(fmt::format("<0x{:02X}>", byte));
    has_bytes_ = has_bytes_ && byte_ids_[byte] != kNone;
  }
  RankByScore();
}

void PieceModel::RankByScore() {
  std::vector<float> scores;
  scores.reserve(file_.pieces.size());
  for (const PieceFile::Piece& piece : file_.pieces) scores.push_back(piece.score);
  std::ranges::sort(scores, std::greater());
  for (const PieceFile::Piece& piece : file_.pieces) {
    const auto first = std::ranges::lower_bound(scores, piece.score, std::greater());
    ranks_.push_back(static_cast<uint32_t>(first - scores.begin()));
  }
}

int32_t PieceModel::NormalId(std::string_view text, const Encoding& encoding) const {
  const std::optional<int32_t> id = Find(text);
  if (!id || file_.pieces[*id].kind != PieceFile::Kind::kNormal) return kNone;
  const bool is_merged = std::cmp_less(CharacterEnd(text, 0), text.size());
  return is_merged && encoding.IsReserved(*id) ? kNone : *id;
}

std::vector<std::string> PieceModel::Spellings() const {
  std::vector<std::string> spellings;
  spellings.reserve(file_.pieces.size());
  for (const PieceFile::Piece& piece : file_.pieces) spellings.push_back(piece.text);
  return spellings;
}

absl::Status PieceModel::Encode(std::string_view word, Encoding& encoding) const {
  std::string normalized;
  if (file_.normalizer.has_rules()) {
    SPILLWAY_ASSIGN_OR_RETURN(normalized, file_.normalizer.Apply(word));
    word = normalized;
  }
  if (word.size() >= INT32_MAX) return InvalidArgument("the text is too long; send a shorter one");
  if (file_.is_bpe) {
    const auto merge = [&](std::string_view window) { EncodeBpe(window, encoding); };
    MergeInWindows(word, merge, encoding.scratch.tokens, encoding.max_ids, encoding.ids);
  } else {
    EncodeUnigram(word, encoding);
  }
  return absl::OkStatus();
}

void PieceModel::AddPiece(int32_t id, std::string_view text, int32_t start,
                          std::vector<MergeScratch::Token>& tokens) const {
  if (id != kNone) {
    tokens.push_back({id, start});
  } else if (has_bytes_) {
    for (const char byte : text) {
      tokens.push_back({byte_ids_[static_cast<uint8_t>(byte)],
                        std::exchange(start, MergeScratch::kInsideCharacter)});
    }
  } else if (tokens.empty() || tokens.back().id != unknown_id_) {
    tokens.push_back({unknown_id_, start});
  }
}

// Repeatedly merges the adjacent pair that makes the piece with the best score, and among equals
// the leftmost. A symbol's index is that of its first byte.
void PieceModel::EncodeBpe(std::string_view text, Encoding& encoding) const {
  auto& symbols = encoding.scratch.symbols;
  auto& candidates = encoding.scratch.candidates;
  symbols.assign(text.size() + 1, {kNone, kNone, kNone, kNone});
  const auto joined_id = [&](int32_t left) {
    if (left == kNone || symbols[left].next == kNone) return kNone;
    const int32_t end = symbols[symbols[left].next].next;
    return end == kNone ? kNone : NormalId(text.substr(left, end - left), encoding);
  };
  const auto offer = [&](int32_t left) {
    const int32_t id = joined_id(left);
    if (id == kNone) return;
    candidates.push_back((uint64_t{ranks_[id]} << 32) | static_cast<uint32_t>(left));
    std::ranges::push_heap(candidates, std::greater());
  };
  for (int32_t start = 0, previous = kNone; start < std::ssize(text);) {
    const int32_t end = CharacterEnd(text, start);
    symbols[start] = {NormalId(text.substr(start, end - start), encoding), previous, end, start};
    offer(previous);
    previous = std::exchange(start, end);
  }
  while (!candidates.empty()) {
    std::ranges::pop_heap(candidates, std::greater());
    const uint64_t candidate = candidates.back();
    candidates.pop_back();
    const auto left = static_cast<int32_t>(candidate & UINT32_MAX);
    const int32_t id = joined_id(left);
    // An earlier merge may have taken either side.
    if (id == kNone || ranks_[id] != candidate >> 32) continue;
    const int32_t end = std::exchange(symbols[symbols[left].next].next, kNone);
    symbols[left].id = id;
    symbols[left].next = end;
    symbols[end].previous = left;
    offer(symbols[left].previous);
    offer(left);
  }
  encoding.scratch.tokens.clear();
  for (int32_t start = 0; start < std::ssize(text); start = symbols[start].next) {
    AddPiece(symbols[start].id, text.substr(start, symbols[start].next - start), start,
             encoding.scratch.tokens);
  }
}

// This is the Viterbi algorithm. Where no piece spans a position, every path passes through it, so
// the pieces before it are final. They are emitted, and their memory is reused.
void PieceModel::EncodeUnigram(std::string_view text, Encoding& encoding) const {
  constexpr float kUnknownPenalty = 10;
  constexpr float kLargestScore = 100'000;  // as in sentencepiece
  struct BestPath {
    float score = 0;     // of the best segmentation up to here
    int32_t length = 0;  // of its last piece
  };
  std::deque<BestPath> paths(1);  // for each byte from `emitted` on
  int32_t emitted = 0;
  std::vector<int32_t> cuts;
  auto& tokens = encoding.scratch.tokens;
  tokens.clear();
  const auto offer = [&](int32_t start, int32_t end, int32_t id) {
    const float own = id == kNone ? lowest_score_ - kUnknownPenalty : file_.pieces[id].score;
    const float score = paths[start - emitted].score + own;
    if (end - emitted >= std::ssize(paths)) paths.resize(end - emitted + 1);
    BestPath& best = paths[end - emitted];
    if (best.length == 0 || score > best.score) best = {score, end - start};
  };
  const auto emit_until = [&](int32_t place) {
    for (int32_t end = place; end > emitted; end -= paths[end - emitted].length) {
      cuts.push_back(end);
    }
    for (; !cuts.empty(); cuts.pop_back()) {
      const std::string_view piece = text.substr(emitted, cuts.back() - emitted);
      AddPiece(NormalId(piece, encoding), piece, emitted, tokens);
      emitted = cuts.back();
      AllowInterruption(piece.size());
    }
    paths.erase(paths.begin(), paths.end() - 1);
  };
  const auto size = static_cast<int32_t>(text.size());
  for (int32_t start = 0;
       start < size && encoding.ids.size() + tokens.size() <= encoding.max_ids;) {
    // A float this large could not tell close scores apart, so scores start again from zero.
    if (const float base = paths[start - emitted].score; std::abs(base) > kLargestScore) {
      for (size_t i = start - emitted; i < paths.size(); ++i) paths[i].score -= base;
    }
    const int32_t next = CharacterEnd(text, start);
    offer(start, next, NormalId(text.substr(start, next - start), encoding));
    for (int32_t end = next; end < size && std::cmp_less(end - start, longest_piece_);) {
      end = CharacterEnd(text, end);
      const int32_t id = NormalId(text.substr(start, end - start), encoding);
      if (id != kNone) offer(start, end, id);
    }
    AllowInterruption(longest_piece_);
    start = next;
    if (start - emitted == std::ssize(paths) - 1) emit_until(start);
  }
  for (const MergeScratch::Token& token : tokens) encoding.ids.push_back(token.id);
}

}  // namespace spillway
