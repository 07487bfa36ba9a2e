#include "engine/text/grammar/unique_keys.h"

#include <algorithm>
#include <string>

namespace spillway {
namespace {

bool StartsWith(const ObjectKey& key, const ObjectKey& start) {
  return key.object == start.object && key.text.starts_with(start.text);
}

}  // namespace

bool UniqueKeys::Feed(uint8_t byte) {
  return matcher_.AcceptString(std::string(1, static_cast<char>(byte)));
}

bool UniqueKeys::Admits(uint8_t byte) {
  if (!Feed(byte)) return false;
  matcher_.Rollback();
  return true;
}

bool UniqueKeys::Accept(std::string_view bytes) {
  if (!grammar_.has_objects) return matcher_.AcceptString(std::string(bytes));
  for (const char byte : bytes) {
    if (!Feed(byte)) return false;
    const KeyLexer::Event event = lexer_.Take(byte);
    if (event == KeyLexer::Event::kXmlValueEnded && !Feed(kValueEndSignal)) return false;
    if (event == KeyLexer::Event::kKeyEnded) used_.insert(lexer_.key());
    if (!lexer_.in_xml_value() && IsFreeText()) lexer_.Restart();
  }
  return true;
}

void UniqueKeys::Restrict(TokenMask& mask) {
  if (!grammar_.has_objects || (!lexer_.in_xml_value() && IsFreeText())) return;
  const GrammarVocabulary& vocabulary = *grammar_.vocabulary;
  trial_keys_.clear();
  const bool may_repeat = MayRepeat(lexer_);
  if (may_repeat && lexer_.in_escape()) {
    for (int32_t token = 0; token < vocabulary.size; ++token) MaskIfRepeat(token, mask);
    return;
  }
  if (may_repeat && lexer_.in_key()) RestrictTokensInKey(mask);
  for (const int32_t token : vocabulary.punctuation_tokens) MaskIfRepeat(token, mask);
  for (const Grammar::Marker& marker : grammar_.markers) MaskIfRepeat(marker.token, mask);
}

// A token without punctuation can lead to a repeat only if it continues a used key.
void UniqueKeys::RestrictTokensInKey(TokenMask& mask) {
  const auto& sorted = grammar_.vocabulary->info.GetSortedDecodedVocab();
  const auto text_of = [](const auto& entry) { return std::string_view(entry.second); };
  const ObjectKey& start = lexer_.key();
  std::string_view previous;
  for (auto key = used_.lower_bound(start); key != used_.end() && StartsWith(*key, start); ++key) {
    const std::string_view rest = std::string_view(key->text).substr(start.text.size());
    const size_t shared = std::ranges::mismatch(rest, previous).in1 - rest.begin();
    previous = rest;
    for (size_t size = shared + 1; size <= rest.size(); ++size) {
      const std::string_view text = rest.substr(0, size);
      auto entry = std::ranges::lower_bound(sorted, text, {}, text_of);
      if (entry == sorted.end() || !entry->second.starts_with(text)) break;
      for (; entry != sorted.end() && entry->second == text; ++entry)
        MaskIfRepeat(entry->first, mask);
    }
  }
}

void UniqueKeys::MaskIfRepeat(int32_t token, TokenMask& mask) {
  if (Allows(mask, token) && !IsSafe(grammar_.vocabulary->tokenizer->TokenBytes(token))) {
    SetAllowed(mask, token, false);
  }
}

bool UniqueKeys::IsSafe(std::string_view bytes) {
  trial_ = lexer_;
  trial_keys_.clear();
  std::string fed;
  bool repeats = false;
  bool only_key = true;  // the token only continues the current key
  for (const char byte : bytes) {
    only_key = only_key && trial_.awaits_key();
    const bool in_value = trial_.in_xml_value();
    fed += byte;
    const KeyLexer::Event event = trial_.Take(byte);
    if (event == KeyLexer::Event::kXmlValueEnded) fed += static_cast<char>(kValueEndSignal);
    if (event != KeyLexer::Event::kKeyEnded) continue;
    if (IsUsed(trial_.key())) {
      // A value in XML may prove to be text that only looks like JSON.
      if (!in_value) return false;
      repeats = true;
    }
    trial_keys_.push_back(trial_.key());
  }
  const bool may_repeat = MayRepeat(trial_);
  if (!repeats && !may_repeat && fed.size() == bytes.size()) return true;

  if (!matcher_.AcceptString(fed)) return false;
  // Dead ends that are found after any other token hold only for that token.
  Keys own_dead_ends;
  const bool safe =
      IsFreeText() ||
      (!repeats && (!may_repeat || CanFinishKey(trial_, only_key ? dead_ends_ : own_dead_ends)));
  matcher_.Rollback();
  return safe;
}

// Searches the grammar for an unused way to end the key. The matcher must be where the lexer is.
bool UniqueKeys::CanFinishKey(const KeyLexer& lexer, Keys& dead_ends) {
  const ObjectKey& start = lexer.key();
  if (dead_ends_.contains(start) || dead_ends.contains(start)) return false;
  // If no quote can follow a comma, the comma is part of a tool call's fixed syntax.
  if (!lexer.in_key() && !Admits('"')) return true;
  const uint8_t first = lexer.in_key() ? ' ' : '"';
  const uint8_t last = lexer.in_key() ? 0xF4 : '"';
  for (int byte = first; byte <= last; ++byte) {
    if (!Feed(byte)) continue;
    KeyLexer next = lexer;
    const bool found = next.Take(static_cast<char>(byte)) == KeyLexer::Event::kKeyEnded
                           ? !IsUsed(next.key())
                           : !MayRepeat(next) || CanFinishKey(next, dead_ends);
    matcher_.Rollback();
    if (found) return true;
  }
  if (!lexer.in_escape()) dead_ends.insert(start);
  return false;
}

bool UniqueKeys::IsUsed(const ObjectKey& key) const {
  return used_.contains(key) || std::ranges::find(trial_keys_, key) != trial_keys_.end();
}

bool UniqueKeys::MayRepeat(const KeyLexer& lexer) const {
  if (!lexer.awaits_key()) return false;
  const auto goes_on = [&](const ObjectKey& key) { return StartsWith(key, lexer.key()); };
  const auto next = used_.lower_bound(lexer.key());
  return (next != used_.end() && goes_on(*next)) || std::ranges::any_of(trial_keys_, goes_on);
}

}  // namespace spillway
