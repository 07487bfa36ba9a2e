#include "server/service/open_request.h"

#include <algorithm>
#include <span>
#include <utility>

#include "server/service/admission/request_bytes.h"
#include "server/service/catch_exceptions.h"
#include "server/service/errors.h"
#include "server/service/prompt/prompt_boundaries.h"
#include "server/service/prompt/prompts.h"
#include "server/service/request_limits.h"
#include "server/service/settings.h"

namespace spillway {
namespace {

// A turn on an output thread takes no further choice once it has this many, so that it is light,
// and a stream that is not read has little formatted.
constexpr size_t kEntriesInATurn = 8192;

// One choice is bounded by the context, and a stream by its outboxes.
std::optional<int64_t> MostGeneratedTokens(const GenerationRequest& request) {
  const bool one_choice = std::ssize(request.prompts) * request.n == 1;
  if (request.stream || !request.output.logprobs || one_choice) return std::nullopt;
  return kMaxHeldLogprobs / (1 + *request.output.logprobs);
}

// A format that is complete ends its choice with `stop`, even on the last token allowed.
void WriteGuided(Delivery delivery, ChoiceGuide& guide, ChoiceWriter& writer,
                 std::vector<ReplyChoice>& pieces) {
  if (delivery.ending && delivery.ending->reason == EndReason::kLength &&
      !delivery.tokens.empty()) {
    guide.JudgeLast(delivery.tokens.back().token);
    delivery.ending.reset();
  }
  writer.Write(std::move(delivery), pieces);
  const bool out_of_tokens = guide.judged_last();  // read first, as it is set last
  const bool complete = guide.EndsAfter(writer.generated_tokens());
  if (!complete && !out_of_tokens) return;
  const Ending ending{.reason = complete ? EndReason::kStopToken : EndReason::kLength};
  writer.Write({.ending = ending}, pieces);
}

}  // namespace

OpenRequest::OpenRequest(std::shared_ptr<Ticket> ticket, Workers& workers, Metrics& metrics,
                         Listener listener)
    : ticket_(std::move(ticket)),
      workers_(workers),
      metrics_(metrics),
      listener_(std::move(listener)) {}

absl::StatusOr<PreparedRequest> OpenRequest::Prepare(const GenerationRequest& request,
                                                     const ServedModel& model,
                                                     const EngineLimits& limits) {
  SPILLWAY_ASSIGN_OR_RETURN(TokenRequest settings, ResolveSettings(request, model));
  settings.party = ticket_->party();
  settings.prefix_scope = ticket_->key_name() + '\n' + request.cache_salt;  // no name has a newline
  settings.counts = metrics_.CountsOfKey(ticket_->key_name());
  std::vector<TokenIds> prompts;
  SPILLWAY_RETURN_IF_ERROR(ticket_->RunMetered(Ticket::Use::kReading, TimeFor(Effort::kHeavy), [&] {
    SPILLWAY_ASSIGN_OR_RETURN(prompts, EncodePrompts(request, model));
    return absl::OkStatus();
  }));
  const auto wake = [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->Wake();
  };
  PreparedRequest prepared;
  int64_t allowed_tokens = 0;
  for (size_t i = 0; i < prompts.size(); ++i) {
    const TokenIds& prompt = prompts[i];
    const Prompt& asked = request.prompts[i];
    SPILLWAY_ASSIGN_OR_RETURN(const bool guided,
                              prepared.grammars.AddPrompt(asked, prompt, request, model));
    const auto rules = MakeReplyRules(asked, prompt, request.format, model);
    usage_.prompt_tokens += std::ssize(prompt);
    if (model.keeps_snapshots) settings.reuse = ExpectReuse(asked, prompt, request, model);
    const int room = model.max_context - static_cast<int>(prompt.size());
    TokenRequest first = settings;
    first.prompt = prompt;
    first.max_tokens = std::min(settings.max_tokens, room);
    first.min_tokens = std::min(settings.min_tokens, room);
    const size_t mask_bytes = guided ? MaskWords(model.vocab_size) * sizeof(uint32_t) : 0;
    const size_t choice_bytes = BytesOfChoice(request, asked, first, limits) + mask_bytes;
    SPILLWAY_RETURN_IF_ERROR(
        ticket_->HoldMore(Ticket::Use::kSequences, request.n * static_cast<int64_t>(choice_bytes)));
    for (int64_t copy = 0; copy < request.n; ++copy) {
      Submission submission{.request = first, .outbox = std::make_shared<Outbox>(wake)};
      submission.request.sampling.seed += copy;
      allowed_tokens += submission.request.max_tokens;
      const auto guide = guided ? MakeGuide(request, settings.stop_tokens) : nullptr;
      if (guide) {
        prepared.grammars.AddChoice(guide);
        submission.guide = guide->MakeTokenGuide();
      }
      const int index = static_cast<int>(sequences_.size());
      sequences_.push_back({.outbox = submission.outbox,
                            .writer = ChoiceWriter(*model.tokenizer, request, index, prompt, rules),
                            .guide = guide,
                            .counts_prompt = copy == 0});
      prepared.submissions.push_back(std::move(submission));
    }
  }
  most_generated_tokens_ = MostGeneratedTokens(request);
  // Choices without a max_tokens seldom fill the context, so they are judged as they grow.
  if (request.stopping.max_tokens) SPILLWAY_RETURN_IF_ERROR(CheckReplySize(allowed_tokens));
  SPILLWAY_RETURN_IF_ERROR(ticket_->Hold(Ticket::Use::kGrammars, prepared.grammars.bytes()));
  stream_ = request.stream;
  logprobs_ = request.output.logprobs.has_value();
  if (!stream_) whole_choices_.resize(sequences_.size());
  queued_ = BatchClock::now();
  if (guide_settings_) prepared.ended = guide_settings_->lane->closed();
  return prepared;
}

std::shared_ptr<ChoiceGuide> OpenRequest::MakeGuide(const GenerationRequest& request,
                                                    const TokenIds& stop_tokens) {
  if (!guide_settings_) {
    const auto report = [weak = weak_from_this()](absl::Status status) {
      if (const auto self = weak.lock())
        status.ok() ? self->Wake() : self->Abort(std::move(status));
    };
    guide_settings_ = std::make_shared<GuideSettings>(
        GuideSettings{.ticket = ticket_,
                      .lane = std::make_shared<MaskLane>(workers_, ticket_),
                      .stop_tokens = stop_tokens,
                      .param = GrammarParam(request.format),
                      .report = report});
  }
  return std::make_shared<ChoiceGuide>(guide_settings_);
}

void OpenRequest::SettleAdmission(absl::Status admission) {
  if (!admission.ok()) {
    Abort(std::move(admission));
    return;
  }
  admitted_ = true;
  Signal();
}

absl::Status OpenRequest::CheckReplySize(int64_t generated_tokens) const {
  if (generated_tokens <= most_generated_tokens_.value_or(generated_tokens))
    return absl::OkStatus();
  return BadField("logprobs",
                  "would cover more than the {} generated tokens that one reply can hold; "
                  "stream, or lower n, max_tokens or logprobs",
                  *most_generated_tokens_);
}

void OpenRequest::Begin(absl::Status admission, std::function<void()> on_end) {
  on_end_ = std::move(on_end);
  if (!admission.ok()) Abort(std::move(admission));
  if (stream_) {
    last_exchange_ = BatchClock::now();
  } else {
    wanted_ = true;
  }
  Run();
}

// Next and Wake each set a flag and then read the other's, so at least one of them signals.
void OpenRequest::Next() {
  if (last_exchange_.load() != BatchClock::time_point::max()) last_exchange_ = BatchClock::now();
  wanted_ = true;
  if (has_news_) Signal();
}

void OpenRequest::Wake() {
  has_news_ = true;
  if (wanted_) Signal();
}

void OpenRequest::Cancel() {
  ticket_->Cancel();
  Signal();
}

void OpenRequest::Abort(absl::Status error) {
  ticket_->End(std::move(error));
  Signal();
}

void OpenRequest::Watch(const ServiceOptions& options) {
  if (ticket_->evicted()) Signal();
  const bool wanted = wanted_;
  const BatchClock::duration quiet = BatchClock::now() - last_exchange_.load();
  if (wanted && quiet > options.keep_alive_interval) {
    keep_alive_due_ = true;
    Wake();
  } else if (!wanted && quiet > options.stall_timeout) {
    Abort(absl::DeadlineExceededError(
        fmt::format("the client read nothing for {} s; read the stream as it arrives",
                    std::chrono::duration<double>(options.stall_timeout).count())));
  }
}

void OpenRequest::Signal() {
  if (signals_.fetch_add(1) == 0) PostRun();
}

void OpenRequest::PostRun() {
  workers_.Post(Workers::Kind::kOutput, Effort::kLight,
                {ticket_, [self = shared_from_this()] { self->Run(); }});
}

void OpenRequest::Run() {
  const int seen = signals_;
  bool open = false;
  if (absl::Status failure = CatchExceptions([&] { open = Advance(); }); !failure.ok()) {
    End(std::move(failure), {});
  }
  // After the end the count stays above zero, so no later signal starts a run.
  if (open && signals_.fetch_sub(seen) != seen) PostRun();
}

bool OpenRequest::Advance() {
  absl::Status status = ticket_->status();
  if (status.ok() && !(admitted_ && wanted_)) return true;
  has_news_ = false;
  std::vector<ReplyChoice> pieces;
  if (status.ok()) status = CollectSome(pieces);
  if (status.ok()) status = CheckReplySize(usage_.completion_tokens);
  if (status.ok() && stream_) {
    status = ticket_->Hold(Ticket::Use::kReply, BytesToFormat(pieces, logprobs_));
  }
  if (!status.ok()) {
    End(std::move(status), {});
    return false;
  }

  if (!stream_) {
    for (ReplyChoice& piece : pieces) {
      ReplyChoice& whole = whole_choices_[piece.index];
      AppendPiece(std::move(piece), whole);
    }
  }
  if (std::ranges::all_of(sequences_, [](const Sequence& s) { return s.writer.finished(); })) {
    stream_ ? End(absl::OkStatus(), std::move(pieces)) : FinishWhole();
    return false;
  }
  if (stream_ && (keep_alive_due_.exchange(false) || !pieces.empty())) {
    last_exchange_ = BatchClock::now();
    wanted_ = false;
    listener_({.choices = std::move(pieces), .usage = usage_});
    ticket_->ForceHold(Ticket::Use::kReply, 0);
  }
  return true;
}

absl::Status OpenRequest::CollectSome(std::vector<ReplyChoice>& pieces) {
  const size_t first = next_to_collect_;
  size_t entries = 0;
  size_t kept_bytes = 0;
  while (next_to_collect_ < sequences_.size() && entries < kEntriesInATurn) {
    Sequence& sequence = sequences_[next_to_collect_++];
    const size_t earlier = pieces.size();
    if (!sequence.writer.finished()) SPILLWAY_RETURN_IF_ERROR(Collect(sequence, pieces));
    for (const ReplyChoice& piece : std::span(pieces).subspan(earlier)) {
      entries += EntriesOf(piece);
      kept_bytes += BytesKeptOf(piece, stream_);
    }
  }
  if (next_to_collect_ == sequences_.size()) next_to_collect_ = 0;
  if (first > 0 || next_to_collect_ > 0) Wake();  // for those that this turn left out
  return ticket_->HoldMore(Ticket::Use::kSequences, static_cast<int64_t>(kept_bytes));
}

void OpenRequest::FinishWhole() {
  const size_t bytes = BytesToFormat(whole_choices_, logprobs_);
  const auto finish = [self = shared_from_this(), bytes] {
    absl::Status status = self->ticket_->status();
    if (status.ok()) status = self->ticket_->Hold(Ticket::Use::kReply, bytes);
    if (!status.ok()) self->whole_choices_.clear();
    self->End(std::move(status), std::move(self->whole_choices_));
  };
  // Writing a byte is much quicker than tokenizing one.
  const Effort effort = EffortOfBytes(bytes / 64);
  if (effort == Effort::kLight) {
    finish();
  } else {
    workers_.Post(Workers::Kind::kOutput, effort, {ticket_, finish, bytes});
  }
}

absl::Status OpenRequest::Collect(Sequence& sequence, std::vector<ReplyChoice>& pieces) {
  Delivery delivery = sequence.outbox->Take();
  Observe(delivery, sequence);
  const std::optional<Ending> ending = delivery.ending;
  const bool failed = ending && !ending->status.ok();
  if (failed) delivery.ending.reset();

  const int before = sequence.writer.generated_tokens();
  const int reasoning_before = sequence.writer.reasoning_tokens();
  if (sequence.guide) {
    WriteGuided(std::move(delivery), *sequence.guide, sequence.writer, pieces);
  } else {
    sequence.writer.Write(std::move(delivery), pieces);
  }
  usage_.reasoning_tokens += sequence.writer.reasoning_tokens() - reasoning_before;
  usage_.completion_tokens += sequence.writer.generated_tokens() - before;
  if (sequence.writer.finished()) {
    sequence.outbox->Cancel();  // the batcher knows nothing of stop strings or a grammar's end
    sequence.guide.reset();
  } else if (failed) {
    if (ending->reason == EndReason::kNonFinite) metrics_.CountNonFinite();
    return ending->status;
  }
  return absl::OkStatus();
}

void OpenRequest::Observe(const Delivery& delivery, Sequence& sequence) {
  if (delivery.started) metrics_.ObserveQueueTime(*delivery.started - queued_);
  if (sequence.counts_prompt) usage_.cached_tokens += delivery.cached_tokens;
  for (const OutputToken& token : delivery.tokens) {
    if (sequence.last_token) {
      metrics_.ObserveTokenGap(token.time - *sequence.last_token);
    } else {
      metrics_.ObserveFirstToken(token.time - arrived_);
    }
    if (!usage_.time_to_first_token) usage_.time_to_first_token = token.time - arrived_;
    sequence.last_token = token.time;
  }
}

void OpenRequest::End(absl::Status status, std::vector<ReplyChoice> choices) {
  for (const Sequence& sequence : sequences_) sequence.outbox->Cancel();
  if (guide_settings_) guide_settings_->lane->Close();
  sequences_.clear();
  whole_choices_.clear();
  metrics_.CountRequest(status);
  const absl::Status failure = CatchExceptions([&] {
    listener_({.choices = std::move(choices), .usage = usage_, .end = std::move(status)});
  });
  if (!failure.ok())
    CatchExceptions([&] { listener_({.usage = usage_, .end = failure}); }).IgnoreError();
  listener_ = nullptr;
  for (const auto use : {Ticket::Use::kSequences, Ticket::Use::kGrammars, Ticket::Use::kReply}) {
    ticket_->ForceHold(use, 0);
  }
  std::exchange(on_end_, nullptr)();
}

}  // namespace spillway
