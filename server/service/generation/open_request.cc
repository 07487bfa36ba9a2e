#include "server/service/generation/open_request.h"

#include <chrono>
#include <utility>

#include "server/service/catch_exceptions.h"

namespace spillway {

OpenRequest::OpenRequest(std::shared_ptr<Ticket> ticket, Workers& workers, Metrics& metrics,
                         Listener listener)
    : ticket_(std::move(ticket)),
      workers_(workers),
      metrics_(metrics),
      listener_(std::move(listener)),
      reply_(*ticket_, metrics) {}

std::shared_ptr<Outbox> OpenRequest::MakeOutbox() {
  return std::make_shared<Outbox>([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->Wake();
  });
}

std::shared_ptr<ChoiceConstraint> OpenRequest::MakeConstraint(const TokenIds& stop_tokens,
                                                              std::string param) {
  if (!constraint_context_) {
    const auto report = [weak = weak_from_this()](absl::Status status) {
      if (const auto self = weak.lock()) {
        status.ok() ? self->Wake() : self->Abort(std::move(status));
      }
    };
    constraint_context_ = std::make_shared<ConstraintContext>(
        ConstraintContext{.ticket = ticket_,
                          .queue = std::make_shared<MaskQueue>(workers_, ticket_),
                          .stop_tokens = stop_tokens,
                          .param = std::move(param),
                          .report = report});
  }
  return std::make_shared<ChoiceConstraint>(constraint_context_);
}

void OpenRequest::Begin(absl::Status admission, std::function<void()> on_end) {
  on_end_ = std::move(on_end);
  if (!admission.ok()) Abort(std::move(admission));
  flow_.Begin(reply_.stream());
  Run();
}

void OpenRequest::ResolveAdmission(absl::Status admission) {
  if (!admission.ok()) {
    Abort(std::move(admission));
    return;
  }
  admitted_ = true;
  Signal();
}

void OpenRequest::Next() {
  if (flow_.Ask()) Signal();
}

void OpenRequest::Wake() {
  if (flow_.Notify()) Signal();
}

void OpenRequest::Cancel() {
  ticket_->Cancel();
  Signal();
}

void OpenRequest::Abort(absl::Status error) {
  ticket_->End(std::move(error));
  Signal();
}

void OpenRequest::Poll(const ServiceOptions& options) {
  if (ticket_->evicted()) Signal();
  const auto timeout = flow_.CheckTimeouts(options.keep_alive_interval, options.stall_timeout);
  if (timeout == UpdateFlow::Timeout::kKeepAlive) {
    Wake();
  } else if (timeout == UpdateFlow::Timeout::kStalled) {
    Abort(absl::DeadlineExceededError(
        fmt::format("the client read nothing for {} s; read the stream as it arrives",
                    std::chrono::duration<double>(options.stall_timeout).count())));
  }
}

void OpenRequest::Signal() {
  if (signals_.fetch_add(1) == 0) PostRun();
}

void OpenRequest::PostRun() {
  workers_.Post(Workers::Kind::kOutput, TaskCost::kLight,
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
  if (status.ok() && !(admitted_ && flow_.asked())) return true;
  flow_.ClearNotification();
  std::vector<ReplyChoice> pieces;
  if (status.ok()) status = reply_.Collect(pieces);
  if (!status.ok()) {
    End(std::move(status), {});
    return false;
  }
  if (reply_.finished()) {
    reply_.stream() ? End(absl::OkStatus(), std::move(pieces)) : FinishWhole();
    return false;
  }
  if (reply_.skipped_choices()) Wake();
  if (reply_.stream() && (flow_.TakeKeepAlive() || !pieces.empty())) {
    flow_.MarkSent();
    listener_({.choices = std::move(pieces), .usage = reply_.usage()});
    ticket_->ForceHold(Ticket::Use::kReply, 0);
  }
  return true;
}

void OpenRequest::FinishWhole() {
  const size_t bytes = reply_.BytesToFormatWhole();
  const auto finish = [self = shared_from_this(), bytes] {
    absl::Status status = self->ticket_->status();
    if (status.ok()) status = self->ticket_->Hold(Ticket::Use::kReply, bytes);
    self->End(status, status.ok() ? self->reply_.TakeWhole() : std::vector<ReplyChoice>());
  };
  // Formatting a byte is much quicker than tokenizing one.
  const TaskCost cost = CostOfBytes(bytes / 64);
  if (cost == TaskCost::kLight) {
    finish();
  } else {
    workers_.Post(Workers::Kind::kOutput, cost, {ticket_, finish, bytes});
  }
}

void OpenRequest::End(absl::Status status, std::vector<ReplyChoice> choices) {
  if (constraint_context_) constraint_context_->queue->Close();
  reply_.Close();
  metrics_.CountRequest(status);
  const absl::Status failure = CatchExceptions([&] {
    listener_({.choices = std::move(choices), .usage = reply_.usage(), .end = std::move(status)});
  });
  if (!failure.ok())
    CatchExceptions([&] { listener_({.usage = reply_.usage(), .end = failure}); }).IgnoreError();
  listener_ = nullptr;
  for (const auto use : {Ticket::Use::kSequences, Ticket::Use::kGrammars, Ticket::Use::kReply}) {
    ticket_->ForceHold(use, 0);
  }
  std::exchange(on_end_, nullptr)();
}

}  // namespace spillway
