#include "server/service/grammar/choice_constraint.h"

#include <algorithm>
#include <utility>

#include "server/service/catch_exceptions.h"
#include "server/service/errors.h"

namespace spillway {

ChoiceConstraint::ChoiceConstraint(std::shared_ptr<const ConstraintContext> context)
    : context_(std::move(context)) {}

std::shared_ptr<TokenConstraint> ChoiceConstraint::MakeTokenConstraint() {
  const auto on_token = [queue = context_->queue, weak = weak_from_this()](int32_t token) {
    queue->Post([weak, token] {
      const auto self = weak.lock();
      if (!self) return;
      absl::Status status = CatchExceptions([&] { return self->Advance(token); });
      if (!status.ok()) self->context_->report(std::move(status));
    });
  };
  token_constraint_ = std::make_shared<TokenConstraint>(on_token);
  return token_constraint_;
}

absl::Status ChoiceConstraint::Resume(std::shared_ptr<const Grammar> grammar,
                                      std::string_view written) {
  auto first = cursor_.emplace(std::move(grammar)).StartAfter(written, request_ended());
  if (absl::IsInvalidArgument(first.status())) {
    return BadField(context_->param, "{}", MessageOf(first.status()));
  }
  SPILLWAY_ASSIGN_OR_RETURN(resumed_, std::move(first));
  if (resumed_) return absl::OkStatus();
  return BadField(context_->param,
                  "allows no answer that starts with {}; change the message that is continued",
                  Printable(written));
}

void ChoiceConstraint::Start(std::shared_ptr<const Grammar> grammar) {
  NextTokens first = resumed_ ? std::move(*resumed_) : NextTokens(FirstTokens(*grammar));
  if (!resumed_) cursor_.emplace(std::move(grammar));
  if (absl::Status status = PublishMask(std::move(first)); !status.ok()) {
    context_->report(std::move(status));
  }
}

void ChoiceConstraint::CheckLastToken(int32_t token) {
  context_->queue->Post([weak = weak_from_this(), token] {
    const auto self = weak.lock();
    if (!self) return;
    // No token follows, so a dead end does no harm.
    CatchExceptions([&] { return self->Advance(token); }).IgnoreError();
    self->checked_last_token_ = true;
    self->context_->report(absl::OkStatus());
  });
}

absl::Status ChoiceConstraint::Advance(int32_t token) {
  return context_->ticket->RunMetered(Ticket::Use::kGrammars, TimeLimitOf(TaskCost::kHeavy),
                                      [&] { return AdvanceUnmetered(token); });
}

absl::Status ChoiceConstraint::AdvanceUnmetered(int32_t token) {
  ++length_;
  if (budget_) budget_->Accept(token);
  auto next = cursor_->Advance(token, context_->queue->closed());
  if (absl::IsInvalidArgument(next.status())) {
    return BadField(context_->param, "{}", MessageOf(next.status()));
  }
  SPILLWAY_RETURN_IF_ERROR(next.status());
  return PublishMask(*std::move(next));
}

absl::Status ChoiceConstraint::PublishMask(NextTokens next) {
  for (const int32_t token : context_->stop_tokens) SetAllowed(next.mask, token, false);
  if (budget_) ApplyBudget(next);
  if (std::ranges::any_of(next.mask, [](uint32_t word) { return word != 0; })) {
    for (const int32_t token : context_->stop_tokens) SetAllowed(next.mask, token, next.complete);
    token_constraint_->SetMask(next.mask);
  } else if (next.complete) {
    final_length_ = length_;
    context_->report(absl::OkStatus());
  } else {
    return BadField(context_->param,
                    "needs text that neither the model's tokens nor JSON can spell here, or that "
                    "only stop_token_ids spell");
  }
  return absl::OkStatus();
}

// The grammar has the last word, so the budget waits while none of its tokens is allowed.
void ChoiceConstraint::ApplyBudget(NextTokens& next) const {
  TokenIds forced = budget_->ForcedTokens();
  std::erase_if(forced, [&](int32_t token) { return !Allows(next.mask, token); });
  if (forced.empty()) return;
  std::ranges::fill(next.mask, 0U);
  for (const int32_t token : forced) SetAllowed(next.mask, token, true);
  next.complete = false;
}

}  // namespace spillway
