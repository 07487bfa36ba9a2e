#include "server/service/grammar/choice_guide.h"

#include <algorithm>
#include <utility>

#include "server/service/catch_exceptions.h"
#include "server/service/errors.h"

namespace spillway {

ChoiceGuide::ChoiceGuide(std::shared_ptr<const GuideSettings> settings)
    : settings_(std::move(settings)) {}

std::shared_ptr<TokenGuide> ChoiceGuide::MakeTokenGuide() {
  const auto on_token = [lane = settings_->lane, weak = weak_from_this()](int32_t token) {
    lane->Post([weak, token] {
      const auto self = weak.lock();
      if (!self) return;
      absl::Status status = CatchExceptions([&] { return self->Advance(token); });
      if (!status.ok()) self->settings_->report(std::move(status));
    });
  };
  token_guide_ = std::make_shared<TokenGuide>(on_token);
  return token_guide_;
}

void ChoiceGuide::Start(std::shared_ptr<const Grammar> grammar) {
  const NextTokens& first = FirstTokens(*grammar);
  cursor_.emplace(std::move(grammar));
  if (absl::Status status = Offer(first); !status.ok()) settings_->report(std::move(status));
}

void ChoiceGuide::JudgeLast(int32_t token) {
  settings_->lane->Post([weak = weak_from_this(), token] {
    const auto self = weak.lock();
    if (!self) return;
    // No token follows, so a dead end does no harm.
    CatchExceptions([&] { return self->Advance(token); }).IgnoreError();
    self->judged_last_ = true;
    self->settings_->report(absl::OkStatus());
  });
}

absl::Status ChoiceGuide::Advance(int32_t token) {
  return settings_->ticket->RunMetered(Ticket::Use::kGrammars, TimeFor(Effort::kHeavy),
                                       [&] { return AdvanceUnmetered(token); });
}

absl::Status ChoiceGuide::AdvanceUnmetered(int32_t token) {
  ++length_;
  auto next = cursor_->Advance(token, settings_->lane->closed());
  if (absl::IsInvalidArgument(next.status())) {
    return BadField(settings_->param, "{}", MessageOf(next.status()));
  }
  SPILLWAY_RETURN_IF_ERROR(next.status());
  return Offer(*std::move(next));
}

absl::Status ChoiceGuide::Offer(NextTokens next) {
  for (const int32_t token : settings_->stop_tokens) SetAllowed(next.mask, token, false);
  if (std::ranges::any_of(next.mask, [](uint32_t word) { return word != 0; })) {
    for (const int32_t token : settings_->stop_tokens) SetAllowed(next.mask, token, next.complete);
    token_guide_->Allow(next.mask);
  } else if (next.complete) {
    final_length_ = length_;
    settings_->report(absl::OkStatus());
  } else {
    return BadField(settings_->param,
                    "needs text that neither the model's tokens nor JSON can spell here, or that "
                    "only stop_token_ids spell");
  }
  return absl::OkStatus();
}

}  // namespace spillway
