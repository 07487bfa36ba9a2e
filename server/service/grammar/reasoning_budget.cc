#include "server/service/grammar/reasoning_budget.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "engine/text/grammar/grammar_cursor.h"
#include "engine/text/utf8.h"

namespace spillway {

std::shared_ptr<const ReasoningCloser> ReasoningCloser::For(const ServedModel& model) {
  if (!model.chat_template.ok()) return nullptr;
  const ReasoningSyntax& syntax = model.chat_template->reply_syntax().reasoning;
  if (syntax.close.empty()) return nullptr;
  const Tokenizer& tokenizer = *model.tokenizer;
  ReasoningCloser closer{
      .tokenizer = model.tokenizer, .vocab_size = model.vocab_size, .syntax = syntax};
  std::array<std::optional<int32_t>, 256> byte_tokens;
  for (int32_t id = 0; id < model.vocab_size; ++id) {
    const std::string_view bytes = tokenizer.TokenBytes(id);
    if (bytes.empty() || tokenizer.IsSpecial(id)) continue;
    if (IsUtf8Continuation(bytes.front())) closer.continuation_tokens.push_back(id);
    std::optional<int32_t>& of_byte = byte_tokens[static_cast<uint8_t>(bytes.front())];
    if (bytes.size() == 1 && !of_byte) of_byte = id;
  }
  if (syntax.gap.starts_with('\n')) closer.line_break = byte_tokens['\n'];

  const auto find = [&](std::string_view text) {
    const std::optional<int32_t> id = tokenizer.FindToken(text);
    return id && *id < model.vocab_size ? id : std::nullopt;
  };
  if (const std::optional<int32_t> whole = find(syntax.close)) {
    closer.marker_tokens = {*whole};
    return std::make_shared<ReasoningCloser>(std::move(closer));
  }
  for (std::string_view rest = syntax.close; !rest.empty(); rest.remove_prefix(1)) {
    std::optional<int32_t> longest = byte_tokens[static_cast<uint8_t>(rest.front())];
    for (size_t size = 1; size <= rest.size(); ++size) {
      const std::optional<int32_t> id = find(rest.substr(0, size));
      if (id && !tokenizer.IsSpecial(*id)) longest = id;
    }
    if (!longest) return nullptr;
    closer.marker_tokens.push_back(*longest);
  }
  return std::make_shared<ReasoningCloser>(std::move(closer));
}

bool ReasoningCloser::Uses(int32_t token) const {
  return token == line_break || std::ranges::count(marker_tokens, token) > 0;
}

ReasoningBudget::ReasoningBudget(std::shared_ptr<const ReasoningCloser> closer,
                                 ReasoningPhase phase, int budget)
    : closer_(std::move(closer)),
      splitter_(closer_->syntax, phase),
      budget_(budget),
      inside_(phase == ReasoningPhase::kInside) {}

void ReasoningBudget::Accept(int32_t token) {
  ++length_;
  const ReasoningSyntax& syntax = closer_->syntax;
  const std::string_view bytes = closer_->tokenizer->TokenBytes(token);
  const bool is_marker = bytes == syntax.open || bytes == syntax.close;
  if (answering_ || (closer_->tokenizer->IsSpecial(token) && !is_marker)) return;
  std::string reasoning;
  answering_ = !splitter_.Push(bytes, reasoning).empty() || splitter_.closed();
  inside_ = !answering_ && splitter_.was_reasoning();
  tail_ += bytes;
  tail_.erase(0, tail_.size() - std::min(tail_.size(), syntax.close.size()));
}

TokenIds ReasoningBudget::ForcedTokens() const {
  if (length_ < budget_ || !inside_) return {};
  const std::string_view tail = tail_;
  TokenIds finishing = TokensToFinish(tail.substr(tail.size() - UnfinishedUtf8Suffix(tail)));
  if (!finishing.empty()) return finishing;
  const TokenIds& marker = closer_->marker_tokens;
  for (size_t written = marker.size() - 1; written > 0; --written) {
    if (tail.ends_with(closer_->syntax.close.substr(0, written))) return {marker[written]};
  }
  return {closer_->line_break && !tail.ends_with('\n') ? *closer_->line_break : marker.front()};
}

// These tokens add to the character without beginning another that they leave unfinished.
TokenIds ReasoningBudget::TokensToFinish(std::string_view character) const {
  TokenIds tokens;
  if (character.empty()) return tokens;
  for (const int32_t token : closer_->continuation_tokens) {
    const std::string text = std::string(character).append(closer_->tokenizer->TokenBytes(token));
    if (UnfinishedUtf8Suffix(text) == text.size() || IsValidUtf8(text)) tokens.push_back(token);
  }
  return tokens;
}

std::shared_ptr<TokenConstraint> ReasoningBudget::MakeTokenConstraint() const {
  // The constraint owns its callback, so the callback's pointer to it cannot dangle.
  const auto self = std::make_shared<TokenConstraint*>();
  auto constraint =
      std::make_shared<TokenConstraint>([self, budget = *this](int32_t token) mutable {
        budget.Accept(token);
        budget.PublishMask(**self);
      });
  *self = constraint.get();
  PublishMask(*constraint);
  return constraint;
}

void ReasoningBudget::PublishMask(TokenConstraint& constraint) const {
  const TokenIds forced = ForcedTokens();
  TokenMask mask = EmptyMask(forced.empty() ? 0 : closer_->vocab_size);
  for (const int32_t token : forced) SetAllowed(mask, token, true);
  constraint.SetMask(mask);
  constraint.SetFreeDraws(answering_ ? std::numeric_limits<int>::max() : budget_);
}

}  // namespace spillway
