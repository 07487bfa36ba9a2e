#include "engine/text/sentencepiece/piece_model.h"

#include <algorithm>
#include <functional>
#include <utility>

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
    byte_ids_[byte] = Find(fmt::format("<0x{:02X}>", byte)).value_or(kNone);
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

std::optional<int32_t> PieceModel::Find(std::string_view token) const {
  const auto found = ids_.find(absl::string_view(token.data(), token.size()));
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

int32_t PieceModel::NormalId(std::string_view text) const {
  const std::optional<int32_t> id = Find(text);
  return id && file_.pieces[*id].kind == PieceFile::Kind::kNormal ? *id : kNone;
}

std::vector<std::string> PieceModel::Spellings() const {
  std::vector<std::string> spellings;
  spellings.reserve(file_.pieces.size());
  for (const PieceFile::Piece& piece : file_.pieces) spellings.push_back(piece.text);
  return spellings;
}

absl::Status PieceModel::Encode(std::string_view word, WordScratch& scratch,
                                std::vector<int32_t>& ids) const {
  SPILLWAY_ASSIGN_OR_RETURN(const std::string text, file_.normalizer.Apply(word));
  if (text.size() >= INT32_MAX) return InvalidArgument("the text is too long; send a shorter one");
  scratch.symbols.assign(text.size() + 1, {kNone, kNone, kNone});
  if (file_.merges_pairs) {
    MergePairs(text, scratch);
  } else {
    FindLikeliestCut(text, scratch);
  }
  bool after_unknown = false;
  for (int32_t start = 0; start < std::ssize(text); start = scratch.symbols[start].next) {
    const WordScratch::Symbol& symbol = scratch.symbols[start];
    if (symbol.id != kNone) {
      ids.push_back(symbol.id);
    } else if (has_bytes_) {
      for (int32_t i = start; i < symbol.next; ++i)
        ids.push_back(byte_ids_[static_cast<uint8_t>(text[i])]);
    } else if (!after_unknown) {
      ids.push_back(unknown_id_);
    }
    after_unknown = symbol.id == kNone;
  }
  return absl::OkStatus();
}

// Joins the neighbours that make the best piece, the leftmost of equals first, until none do.
void PieceModel::MergePairs(std::string_view text, WordScratch& scratch) const {
  auto& symbols = scratch.symbols;
  auto& candidates = scratch.candidates;
  const auto joined_id = [&](int32_t left) {
    if (left == kNone || symbols[left].next == kNone) return kNone;
    const int32_t end = symbols[symbols[left].next].next;
    return end == kNone ? kNone : NormalId(text.substr(left, end - left));
  };
  const auto offer = [&](int32_t left) {
    const int32_t id = joined_id(left);
    if (id == kNone) return;
    candidates.push_back((uint64_t{ranks_[id]} << 32) | static_cast<uint32_t>(left));
    std::ranges::push_heap(candidates, std::greater());
  };
  for (int32_t start = 0, previous = kNone; start < std::ssize(text);) {
    const int32_t end = CharacterEnd(text, start);
    symbols[start] = {NormalId(text.substr(start, end - start)), previous, end};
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
}

// Viterbi's algorithm. Until the walk back, a symbol holds the best piece that ends at its index.
void PieceModel::FindLikeliestCut(std::string_view text, WordScratch& scratch) const {
  constexpr float kUnknownPenalty = 10;
  auto& symbols = scratch.symbols;
  std::vector<float> best(symbols.size());
  const auto size = static_cast<int32_t>(text.size());
  const auto offer = [&](int32_t start, int32_t end, int32_t id) {
    const float own = id == kNone ? lowest_score_ - kUnknownPenalty : file_.pieces[id].score;
    const float score = best[start] + own;
    if (symbols[end].previous != kNone && score <= best[end]) return;
    best[end] = score;
    symbols[end] = {id, start, kNone};
  };
  for (int32_t start = 0; start < size; start = CharacterEnd(text, start)) {
    int32_t end = CharacterEnd(text, start);
    offer(start, end, NormalId(text.substr(start, end - start)));
    while (end < size && std::cmp_less(end - start, longest_piece_)) {
      end = CharacterEnd(text, end);
      const int32_t id = NormalId(text.substr(start, end - start));
      if (id != kNone) offer(start, end, id);
    }
  }
  for (int32_t end = size, id = symbols[end].id; end > 0; end = symbols[end].previous) {
    WordScratch::Symbol& first = symbols[symbols[end].previous];
    first.next = end;
    std::swap(first.id, id);
  }
}

}  // namespace spillway
