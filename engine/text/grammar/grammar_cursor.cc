#include "engine/text/grammar/grammar_cursor.h"

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

#include "engine/text/grammar/grammar.h"
#include "engine/text/grammar/grammar_limits.h"
#include "engine/text/grammar/unique_keys.h"
#include "engine/text/grammar/work_budget.h"
#include "xgrammar/matcher.h"

namespace spillway {

class GrammarCursor::Impl {
 public:
  explicit Impl(std::shared_ptr<const Grammar> grammar)
      : grammar_(std::move(grammar)), vocabulary_(*grammar_->vocabulary), phase_(grammar_->phase) {}

  absl::StatusOr<NextTokens> Step(std::optional<int32_t> token, std::stop_token stop) {
    return RunWithinBudget(std::move(stop), [&] {
      if (token) Accept(*token);
      return !token && grammar_->drops_leading_space ? NextAroundSpace() : Next();
    });
  }

  // The mask is empty if the grammar rejects the text.
  absl::StatusOr<NextTokens> StepOver(std::string_view text, std::stop_token stop) {
    return RunWithinBudget(std::move(stop), [&] {
      started_ = true;
      return keys_->Accept(text) ? Next() : NextTokens();
    });
  }

 private:
  template <typename Work>
  absl::StatusOr<NextTokens> RunWithinBudget(std::stop_token stop, const Work& work) {
    WorkBudget budget(kMaxMaskTime, bytes_left_, std::move(stop));
    NextTokens next;
    SPILLWAY_RETURN_IF_ERROR(budget.Call([&] {
      if (!matcher_) keys_.emplace(*grammar_, matcher_.emplace(grammar_->compiled));
      next = work();
    }));
    // The caller will free the mask outside this budget.
    budget.Refund(next.mask.size() * sizeof(uint32_t));
    bytes_left_ = budget.bytes_left();
    return next;
  }

  void Accept(int32_t token) {
    std::string_view bytes = vocabulary_.tokenizer->TokenBytes(token);
    bool accepted = true;
    if (!started_ && grammar_->drops_leading_space) {
      accepted = matcher_->AcceptString(" ");
      if (bytes.starts_with(' ')) bytes.remove_prefix(1);
    }
    started_ = true;
    if (!accepted || !keys_->Accept(bytes)) {
      throw std::runtime_error("a token outside the grammar was drawn");
    }
    if (!bytes.empty()) last_byte_ = bytes.back();
    FollowReasoning(bytes);
  }

  void FollowReasoning(std::string_view bytes) {
    const ReasoningSyntax& syntax = grammar_->reasoning;
    if (phase_ == ReasoningPhase::kAfter) return;
    recent_ += bytes;
    if (phase_ == ReasoningPhase::kBefore) {
      if (!syntax.open.starts_with(recent_)) phase_ = ReasoningPhase::kAfter;
      if (recent_.starts_with(syntax.open)) phase_ = ReasoningPhase::kInside;
    }
    if (phase_ != ReasoningPhase::kInside) return;
    if (recent_.find(syntax.close) != std::string::npos) phase_ = ReasoningPhase::kAfter;
    recent_.erase(0, recent_.size() - std::min(recent_.size(), syntax.close.size()));
  }

  NextTokens Next() {
    NextTokens next{.mask = EmptyMask(vocabulary_.size), .complete = matcher_->IsCompleted()};
    int64_t words = std::ssize(next.mask);
    DLTensor tensor{.data = next.mask.data(),
                    .device = {.device_type = kDLCPU},
                    .ndim = 1,
                    .dtype = xgrammar::GetBitmaskDLType(),
                    .shape = &words};
    matcher_->FillNextTokenBitmask(&tensor);
    if (const int used = vocabulary_.size % 32; used != 0) next.mask.back() &= (1U << used) - 1;
    vocabulary_.MaskInvalidUtf8(last_byte_, next.mask);
    for (const auto& [token, text] : grammar_->markers) {
      SetAllowed(next.mask, token, AdmitsMarker(text));
    }
    keys_->Restrict(next.mask);
    return next;
  }

  // If the detokenizer drops a leading space, the grammar starts with that space. The model may
  // write it or leave it out.
  NextTokens NextAroundSpace() {
    const NextTokens with_space = Next();
    matcher_->AcceptString(" ");
    NextTokens next = Next();
    matcher_->Rollback();
    for (size_t i = 0; i < next.mask.size(); ++i) {
      next.mask[i] = (next.mask[i] & ~vocabulary_.leading_space[i]) | with_space.mask[i];
    }
    return next;
  }

  // A special token such as </think> is allowed where the reply's syntax has that marker, but never
  // as text inside a value. If the marker with its last byte changed is allowed too, the position
  // is one for text.
  bool AdmitsMarker(std::string_view marker) {
    const ReasoningSyntax& syntax = grammar_->reasoning;
    std::string text(marker);
    if (!Admits(text)) return false;
    if (marker == syntax.open) return phase_ == ReasoningPhase::kBefore && recent_.empty();
    if (marker == syntax.close) return phase_ == ReasoningPhase::kInside;
    text.back() = '~';
    // A JSON string cannot hold a raw control character, so that tells free text from a string.
    return !Admits(text) || (grammar_->free_answer && Admits("\x01"));
  }

  bool Admits(const std::string& text) {
    if (!matcher_->AcceptString(text)) return false;
    matcher_->Rollback();
    return true;
  }

  const std::shared_ptr<const Grammar> grammar_;
  const GrammarVocabulary& vocabulary_;
  std::optional<xgrammar::GrammarMatcher> matcher_;
  std::optional<UniqueKeys> keys_;
  int64_t bytes_left_ = kMaxGrammarWorkBytes;
  bool started_ = false;
  uint8_t last_byte_ = 0;
  ReasoningPhase phase_;
  std::string recent_;  // the end of the reply, in which a reasoning marker is looked for
};

const NextTokens& FirstTokens(const Grammar& grammar) { return grammar.first; }

GrammarCursor::GrammarCursor(std::shared_ptr<const Grammar> grammar)
    : impl_(std::make_unique<Impl>(std::move(grammar))) {}

GrammarCursor::~GrammarCursor() = default;

absl::StatusOr<NextTokens> GrammarCursor::Start(std::stop_token stop) {
  return impl_->Step(std::nullopt, std::move(stop));
}

absl::StatusOr<std::optional<NextTokens>> GrammarCursor::StartAfter(std::string_view text,
                                                                    std::stop_token stop) {
  SPILLWAY_ASSIGN_OR_RETURN(NextTokens next, impl_->StepOver(text, std::move(stop)));
  return next.mask.empty() ? std::nullopt : std::optional(std::move(next));
}

absl::StatusOr<NextTokens> GrammarCursor::Advance(int32_t token, std::stop_token stop) {
  return impl_->Step(token, std::move(stop));
}

}  // namespace spillway
