#include "server/service/generation/reply_collector.h"

#include <algorithm>
#include <span>

#include "server/service/errors.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

// One Collect takes no further choice once it has this many tokens and alternatives. That keeps it
// short, and limits how much is formatted for a stream that is not being read.
constexpr size_t kEntriesPerCollect = 8192;

// A choice whose grammar is complete ends with `stop`, even on the last token that was allowed.
void WriteConstrained(Delivery delivery, ChoiceConstraint& constraint, ChoiceWriter& writer,
                      std::vector<ReplyChoice>& pieces) {
  if (delivery.ending && delivery.ending->reason == EndReason::kLength &&
      !delivery.tokens.empty()) {
    constraint.CheckLastToken(delivery.tokens.back().token);
    delivery.ending.reset();
  }
  writer.Write(std::move(delivery), pieces);
  const bool out_of_tokens = constraint.checked_last_token();  // read first, since it is set last
  const bool complete = constraint.EndsAfter(writer.generated_tokens());
  if (!complete && !out_of_tokens) return;
  const Ending ending{.reason = complete ? EndReason::kStopToken : EndReason::kLength};
  writer.Write({.ending = ending}, pieces);
}

}  // namespace

void ReplyCollector::Start(const GenerationRequest& request) {
  stream_ = request.stream;
  logprobs_ = request.output.logprobs.has_value();
  // A single choice is bounded by the context, and a stream by its outboxes.
  if (!stream_ && logprobs_ && choices_.size() > 1) {
    max_generated_tokens_ = kMaxHeldLogprobs / (1 + *request.output.logprobs);
  }
  if (!stream_) whole_choices_.resize(choices_.size());
  latency_.MarkQueued();
}

absl::Status ReplyCollector::CheckReplySize(int64_t generated_tokens) const {
  if (generated_tokens <= max_generated_tokens_.value_or(generated_tokens)) return absl::OkStatus();
  return BadField("logprobs",
                  "would cover more than the {} generated tokens that one reply can hold; "
                  "stream, or lower n, max_tokens or logprobs",
                  *max_generated_tokens_);
}

absl::Status ReplyCollector::Collect(std::vector<ReplyChoice>& pieces) {
  SPILLWAY_RETURN_IF_ERROR(CollectSome(pieces));
  SPILLWAY_RETURN_IF_ERROR(CheckReplySize(usage_.completion_tokens));
  if (stream_) return ticket_.Hold(Ticket::Use::kReply, BytesToFormat(pieces, logprobs_));
  for (ReplyChoice& piece : pieces) {
    ReplyChoice& whole = whole_choices_[piece.index];
    AppendPiece(std::move(piece), whole);
  }
  return absl::OkStatus();
}

absl::Status ReplyCollector::CollectSome(std::vector<ReplyChoice>& pieces) {
  const size_t first = next_choice_;
  size_t entries = 0;
  size_t kept_bytes = 0;
  while (next_choice_ < choices_.size() && entries < kEntriesPerCollect) {
    Choice& choice = choices_[next_choice_++];
    const size_t earlier = pieces.size();
    if (!choice.writer.finished()) SPILLWAY_RETURN_IF_ERROR(CollectOne(choice, pieces));
    for (const ReplyChoice& piece : std::span(pieces).subspan(earlier)) {
      entries += EntriesOf(piece);
      kept_bytes += BytesKeptOf(piece, stream_);
    }
  }
  if (next_choice_ == choices_.size()) next_choice_ = 0;
  skipped_choices_ = first > 0 || next_choice_ > 0;
  return ticket_.HoldMore(Ticket::Use::kSequences, static_cast<int64_t>(kept_bytes));
}

absl::Status ReplyCollector::CollectOne(Choice& choice, std::vector<ReplyChoice>& pieces) {
  Delivery delivery = choice.outbox->Take();
  latency_.Record(delivery, choice.last_token, usage_);
  if (choice.counts_prompt) usage_.cached_tokens += delivery.cached_tokens;
  const std::optional<Ending> ending = delivery.ending;
  const bool failed = ending && !ending->status.ok();
  if (failed) delivery.ending.reset();

  const int before = choice.writer.generated_tokens();
  const int reasoning_before = choice.writer.reasoning_tokens();
  if (choice.constraint) {
    WriteConstrained(std::move(delivery), *choice.constraint, choice.writer, pieces);
  } else {
    choice.writer.Write(std::move(delivery), pieces);
  }
  usage_.reasoning_tokens += choice.writer.reasoning_tokens() - reasoning_before;
  usage_.completion_tokens += choice.writer.generated_tokens() - before;
  if (choice.writer.finished()) {
    choice.outbox->Cancel();  // the batcher knows nothing of stop strings or a grammar's end
    choice.constraint.reset();
  } else if (failed) {
    if (ending->reason == EndReason::kNonFinite) metrics_.CountNonFinite();
    return ending->status;
  }
  return absl::OkStatus();
}

bool ReplyCollector::finished() const {
  return std::ranges::all_of(choices_, [](const Choice& c) { return c.writer.finished(); });
}

void ReplyCollector::Close() {
  for (const Choice& choice : choices_) choice.outbox->Cancel();
  choices_.clear();
  whole_choices_.clear();
}

}  // namespace spillway
