#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "engine/text/grammar/grammar_cursor.h"
#include "server/batcher/token_constraint.h"
#include "server/service/grammar/mask_queue.h"
#include "server/service/grammar/reasoning_budget.h"
#include "server/service/request.h"

namespace spillway {

// What the constraints of one request share.
struct ConstraintContext {
  std::shared_ptr<Ticket> ticket;
  std::shared_ptr<MaskQueue> queue;
  TokenIds stop_tokens;  // allowed only where the grammar may end
  std::string param;     // the request field that errors name
  // This is called on any thread, with an error, or with OK when a choice may have finished.
  std::function<void(absl::Status)> report;
};

// Keeps one choice within its grammar, by answering each token with the mask for the next. Start
// runs on an intake or compile thread, and tokens are handled on mask threads. The thread that runs
// the request reads the outcome.
class ChoiceConstraint : public std::enable_shared_from_this<ChoiceConstraint> {
 public:
  explicit ChoiceConstraint(std::shared_ptr<const ConstraintContext> context);

  // Call it once, for the batcher. The result does not keep this alive.
  std::shared_ptr<TokenConstraint> MakeTokenConstraint();
  // These two are optional, and come before Start. Resume reads the part of the answer that the
  // client has written, and may be called again after an error.
  void LimitReasoning(const ReasoningBudget& budget) { budget_ = budget; }
  absl::Status Resume(std::shared_ptr<const Grammar> grammar, std::string_view written);
  // Publishes the first mask.
  void Start(std::shared_ptr<const Grammar> grammar);
  // Says whether the grammar allows nothing after this many tokens. No mask is published then, so
  // no end token is sampled, and the caller must end the choice.
  [[nodiscard]] bool EndsAfter(int tokens) const { return tokens == final_length_; }
  // Takes the last token that max_tokens allowed, which the batcher does not pass on. A report
  // follows once EndsAfter has its final answer.
  void CheckLastToken(int32_t token);
  [[nodiscard]] bool checked_last_token() const { return checked_last_token_; }
  [[nodiscard]] std::stop_token request_ended() const { return context_->queue->closed(); }

 private:
  absl::Status Advance(int32_t token);
  absl::Status AdvanceUnmetered(int32_t token);
  absl::Status PublishMask(NextTokens next);
  void ApplyBudget(NextTokens& next) const;

  const std::shared_ptr<const ConstraintContext> context_;
  std::shared_ptr<TokenConstraint> token_constraint_;
  // A token is sampled only after its mask was published, so no two threads touch these at once.
  std::optional<GrammarCursor> cursor_;
  std::optional<NextTokens> resumed_;  // the first mask, between Resume and Start
  std::optional<ReasoningBudget> budget_;
  int length_ = 0;
  std::atomic<int> final_length_ = -1;
  std::atomic<bool> checked_last_token_ = false;
};

}  // namespace spillway
