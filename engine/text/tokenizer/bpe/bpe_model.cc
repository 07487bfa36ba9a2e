#include "engine/text/tokenizer/bpe/bpe_model.h"

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>

#include "engine/text/tokenizer/pipeline/components.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

uint64_t PackPair(uint32_t upper, uint32_t lower) { return (uint64_t{upper} << 32) | lower; }

// A merge is ["a", "b"], or "a b" in older files.
std::pair<std::string_view, std::string_view> SidesOfMerge(const nlohmann::json& merge) {
  if (!merge.is_string()) {
    return {merge.at(0).get_ref<const std::string&>(), merge.at(1).get_ref<const std::string&>()};
  }
  const std::string_view both = merge.get_ref<const std::string&>();
  const size_t space = both.find(' ');
  if (space == std::string_view::npos) return {both, {}};
  return {both.substr(0, space), both.substr(space + 1)};
}

}  // namespace

absl::StatusOr<std::unique_ptr<BpeModel>> BpeModel::FromJson(const JsonFields& model,
                                                             std::string_view file) {
  const std::string type = model.String("type").value_or(model.Has("merges") ? "BPE" : "untyped");
  if (type != "BPE") return UnsupportedComponent("model", type);
  for (const char* option : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model.String(option).value_or("").empty())
      return UnsupportedComponent("BPE option", option);
  }
  if (model.Number("dropout").value_or(0) != 0)
    return UnsupportedComponent("BPE option", "dropout");
  auto result = std::make_unique<BpeModel>();
  SPILLWAY_RETURN_IF_ERROR(result->ReadVocabulary(model.json().at("vocab")));
  SPILLWAY_RETURN_IF_ERROR(result->ReadMerges(model.json().at("merges"), file));
  result->IndexCharacters(model.Bool("byte_fallback").value_or(false));
  result->unknown_id_ = result->IdOf(model.String("unk_token").value_or(""));
  result->fuses_unknown_ = model.Bool("fuse_unk").value_or(false);
  result->ignores_merges_ = model.Bool("ignore_merges").value_or(false);
  return result;
}

absl::StatusOr<std::unique_ptr<BpeModel>> BpeModel::FromLists(std::span<const std::string> tokens,
                                                              std::span<const std::string> merges,
                                                              Options options) {
  auto result = std::make_unique<BpeModel>();
  result->least_size_ = tokens.size();
  result->ids_.reserve(tokens.size());
  for (int32_t id = 0; id < std::ssize(tokens); ++id) {
    if (tokens[id].empty() || result->ids_.emplace(tokens[id], id).second) continue;
    return InvalidArgument("token {} repeats an earlier one", id);
  }
  result->ranks_.reserve(std::min(merges.size(), 4 * tokens.size()));
  std::string joined;
  for (size_t index = 0; index < merges.size(); ++index) {
    const std::string_view both = merges[index];
    const size_t space = both.find(' ', 1);
    const std::optional<Merge> merge =
        space == std::string_view::npos
            ? std::nullopt
            : result->FindMerge(both.substr(0, space), both.substr(space + 1), joined);
    if (!merge) return InvalidArgument("merge {} names a token outside the vocabulary", index);
    // Of two equal merges, llama.cpp keeps the first.
    const auto rank = static_cast<uint32_t>(result->merges_.size());
    if (result->ranks_.emplace(PackPair(merge->left, merge->right), rank).second) {
      result->merges_.push_back(*merge);
    }
  }
  result->IndexCharacters(options.byte_fallback);
  result->ignores_merges_ = options.ignores_merges;
  return result;
}

absl::Status BpeModel::ReadVocabulary(const nlohmann::json& vocabulary) {
  ids_.reserve(vocabulary.size());
  for (const auto& [token, id] : vocabulary.get_ref<const nlohmann::json::object_t&>()) {
    SPILLWAY_ASSIGN_OR_RETURN(ids_[token], ReadTokenId(id));
  }
  return absl::OkStatus();
}

absl::Status BpeModel::ReadMerges(const nlohmann::json& merges, std::string_view file) {
  merges_.reserve(merges.size());
  ranks_.reserve(merges.size());
  std::string joined;
  for (const nlohmann::json& entry : merges.get_ref<const nlohmann::json::array_t&>()) {
    const auto [left, right] = SidesOfMerge(entry);
    if (entry.is_string() && left == "#version:") continue;
    const std::optional<Merge> merge = FindMerge(left, right, joined);
    if (!merge) {
      return InvalidArgument(
          "merge {} of {} names a token outside the vocabulary; download it again", merges_.size(),
          file);
    }
    ranks_[PackPair(merge->left, merge->right)] = static_cast<uint32_t>(merges_.size());
    merges_.push_back(*merge);
  }
  return absl::OkStatus();
}

std::optional<BpeModel::Merge> BpeModel::FindMerge(std::string_view left, std::string_view right,
                                                   std::string& joined) const {
  const Merge merge = {IdOf(left), IdOf(right), IdOf(joined.assign(left).append(right))};
  if (merge.left == kNone || merge.right == kNone || merge.result == kNone) return std::nullopt;
  return merge;
}

void BpeModel::IndexCharacters(bool byte_fallback) {
  for (char32_t code_point = 0; code_point < low_character_ids_.size(); ++code_point) {
    std::string character;
    AppendCodePoint(code_point, character);
    low_character_ids_[code_point] = IdOf(character);
  }
  for (size_t byte = 0; byte < fallback_byte_ids_.size(); ++byte) {
    fallback_byte_ids_[byte] = byte_fallback ? IdOf(fmt::format("<0x{:02X}>", byte)) : kNone;
  }
}

std::vector<std::string> BpeModel::Spellings() const {
  std::vector<std::string> spellings(least_size_);
  for (const auto& [token, id] : ids_) {
    if (id >= std::ssize(spellings)) spellings.resize(id + 1);
    spellings[id] = token;
  }
  return spellings;
}

absl::Status BpeModel::Encode(std::string_view word, Encoding& encoding) const {
  const int32_t whole = ignores_merges_ ? IdOf(word) : kNone;
  if (whole != kNone && !encoding.IsReserved(whole)) {
    encoding.ids.push_back(whole);
    return absl::OkStatus();
  }
  MergeScratch& scratch = encoding.scratch;
  const auto merge = [&](std::string_view window) {
    SplitIntoSymbols(window, scratch);
    ApplyMerges(encoding);
    scratch.tokens.clear();
    for (const MergeScratch::Symbol& symbol : scratch.symbols) {
      if (symbol.id != kNone) scratch.tokens.push_back({symbol.id, symbol.start});
    }
  };
  MergeInWindows(word, merge, scratch.tokens, encoding.max_ids, encoding.ids);
  return absl::OkStatus();
}

void BpeModel::SplitIntoSymbols(std::string_view word, MergeScratch& scratch) const {
  auto& symbols = scratch.symbols;
  symbols.clear();
  const auto add = [&](int32_t id, size_t offset) {
    const auto index = static_cast<int32_t>(symbols.size());
    const int32_t start = IsUtf8Continuation(word[offset]) ? MergeScratch::kInsideCharacter
                                                           : static_cast<int32_t>(offset);
    symbols.push_back({id, index - 1, index + 1, start});
  };
  const auto id_of_byte = [&](char byte) { return fallback_byte_ids_[static_cast<uint8_t>(byte)]; };
  bool after_unknown = false;
  for (size_t position = 0; position < word.size();) {
    const size_t start = position;
    const char32_t code_point = NextCodePoint(word, position);
    const std::string_view character = word.substr(start, position - start);
    const int32_t id =
        code_point < low_character_ids_.size() ? low_character_ids_[code_point] : IdOf(character);
    const bool unknown = id == kNone && std::ranges::any_of(character, [&](char byte) {
                           return id_of_byte(byte) == kNone;
                         });
    if (id != kNone) {
      add(id, start);
    } else if (!unknown) {
      for (size_t i = start; i < position; ++i) add(id_of_byte(word[i]), i);
    } else if (unknown_id_ != kNone && !(fuses_unknown_ && after_unknown)) {
      add(unknown_id_, start);
    }
    after_unknown = unknown;
  }
  if (!symbols.empty()) symbols.back().next = kNone;
}

void BpeModel::QueueMerge(int32_t left, MergeScratch& scratch) const {
  if (left == kNone) return;
  const MergeScratch::Symbol& symbol = scratch.symbols[left];
  if (symbol.next == kNone) return;
  const auto rank = ranks_.find(PackPair(symbol.id, scratch.symbols[symbol.next].id));
  if (rank == ranks_.end()) return;
  scratch.candidates.push_back(PackPair(rank->second, left));
  std::ranges::push_heap(scratch.candidates, std::greater());
}

void BpeModel::ApplyMerges(Encoding& encoding) const {
  MergeScratch& scratch = encoding.scratch;
  auto& symbols = scratch.symbols;
  auto& candidates = scratch.candidates;
  for (int32_t left = 0; left < std::ssize(symbols); ++left) QueueMerge(left, scratch);
  while (!candidates.empty()) {
    std::ranges::pop_heap(candidates, std::greater());
    const Merge& merge = merges_[candidates.back() >> 32];
    const auto index = static_cast<int32_t>(candidates.back() & UINT32_MAX);
    candidates.pop_back();
    MergeScratch::Symbol& left = symbols[index];
    // An earlier merge may have taken either side.
    if (left.id != merge.left || left.next == kNone || symbols[left.next].id != merge.right) {
      continue;
    }
    if (encoding.IsReserved(merge.result)) continue;
    MergeScratch::Symbol& right = symbols[left.next];
    left.id = merge.result;
    left.next = right.next;
    right.id = kNone;
    if (left.next != kNone) symbols[left.next].previous = index;
    QueueMerge(left.previous, scratch);
    QueueMerge(index, scratch);
  }
}

}  // namespace spillway
