#include "server/grpc/call.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "server/grpc/call_metadata.h"
#include "server/grpc/decode_message.h"
#include "server/grpc/grpc_limits.h"
#include "server/grpc/open_calls.h"

namespace spillway {

Call::Call(OpenCalls& calls, const GrpcMethod& method, grpc::CallbackServerContext& context)
    : calls_(calls),
      method_(method),
      context_(context),
      errors_end_call_(!is_request_stream() || MetadataOf(context, "triton_grpc_error") == "true"),
      record_(std::make_shared<RequestRecord>("grpc", MetadataOf(context, kRequestIdKey))) {
  const std::string_view path = method.path;
  record_->route = path.substr(path.rfind('/') + 1);
  record_->logged = !is_probe();
  if (method.kind == GrpcMethod::Kind::kOneRequest) hold_ = service().HoldDrain();
  context.AddInitialMetadata(kRequestIdKey, record_->id());
}

Service& Call::service() const { return calls_.service(); }

absl::StatusOr<std::shared_ptr<Ticket>> Call::Admit() const {
  return service().Admit(MetadataOf(context_, "authorization"), AddressOf(context_));
}

// The key is checked for each message, since it may be withdrawn while a stream is open.
absl::StatusOr<std::shared_ptr<Ticket>> Call::AdmitIncoming() const {
  if (is_probe()) return service().AdmitUnchecked();
  SPILLWAY_ASSIGN_OR_RETURN(std::shared_ptr<Ticket> ticket, Admit());
  SPILLWAY_RETURN_IF_ERROR(ticket->Hold(Ticket::Use::kBody, incoming_.Length()));
  // The true ratio is unknown, and decides which workers read the message. 64 lies between that of
  // ordinary text and deflate's best.
  if (IsCompressedMessage(incoming_)) ticket->SetInflation(64);
  return ticket;
}

void Call::Begin(absl::Status admission) {
  const absl::Status access =
      is_probe() ? service().Authorize(MetadataOf(context_, "authorization")).status()
                 : Admit().status();
  if (!is_probe()) admission.Update(access);
  Lock lock(mutex_);
  unauthenticated_ = !access.ok();
  if (!admission.ok()) StopReadingLocked(admission);
  RunActions(std::move(lock));
}

void Call::StopReading(const absl::Status& status) {
  Lock lock(mutex_);
  StopReadingLocked(status);
  RunActions(std::move(lock));
}

void Call::Fail(const absl::Status& error) {
  Lock lock(mutex_);
  FailLocked(error);
  RunActions(std::move(lock));
}

void Call::Tick(int64_t timeout_ticks) {
  Lock lock(mutex_);
  const bool awaits_request = !is_request_stream() && !closed_;
  if (awaits_request && unauthenticated_)
    timeout_ticks = kUnauthenticatedRequestTimeout / kCallTick;
  // A client that is reading receives the error of its evicted request within two ticks.
  const auto evicted = [](const Outgoing& outgoing) {
    return outgoing.exchange->ticket()->evicted();
  };
  if (std::ranges::any_of(outbox_, evicted)) timeout_ticks = 2;
  if (!(writing_ || awaits_request) || ++ticks_waited_ <= timeout_ticks) return;
  if (writing_) {
    cancel_due_ = true;
  } else if (unauthenticated_) {
    StopReadingLocked(absl::DeadlineExceededError(
        fmt::format("without the API key, a request must arrive within {} ms; send it sooner",
                    kUnauthenticatedRequestTimeout.count())));
  } else {
    StopReadingLocked(absl::DeadlineExceededError(
        "the request did not arrive within the server's --stall-timeout; send it sooner"));
  }
  RunActions(std::move(lock));
}

void Call::Write(Outgoing outgoing) {
  Lock lock(mutex_);
  if (disconnected_) return;
  const size_t bytes = outgoing.bytes.Length();
  outbox_.push_back(std::move(outgoing));
  unsent_bytes_ += bytes;
  RunActions(std::move(lock));
}

void Call::SendHeaders() {
  Lock lock(mutex_);
  headers_due_ = true;
  RunActions(std::move(lock));
}

void Call::CancelIfWriting() {
  Lock lock(mutex_);
  if (writing_) cancel_due_ = true;
  RunActions(std::move(lock));
}

void Call::CancelWithCall(const Exchange* exchange, const std::shared_ptr<Generation>& source) {
  const Lock lock(mutex_);
  exchanges_[exchange] = source;
  if (failed_) source->Cancel();
}

void Call::OnMessageFreed() {
  Lock lock(mutex_);
  decoding_ = false;
  RunActions(std::move(lock));
}

void Call::OnExchangeClosed(const Exchange* exchange) {
  Lock lock(mutex_);
  exchanges_.erase(exchange);
  RunActions(std::move(lock));
}

void Call::OnReadDone(bool ok) {
  std::shared_ptr<Exchange> exchange;  // outlives the lock, which its destructor takes
  Lock lock(mutex_);
  reading_ = false;
  if (!ok) {
    StopReadingLocked(is_request_stream() ? absl::OkStatus()
                                          : InvalidArgument("the call has no request; send one"));
  } else if (!closed_) {
    exchange = OpenExchangeLocked();
  }
  RunActions(std::move(lock));
  if (!exchange) return;
  if (const absl::Status failure = CatchExceptions([&] { method_.answer(exchange); });
      !failure.ok()) {
    Fail(failure);
  }
}

std::shared_ptr<Exchange> Call::OpenExchangeLocked() {
  absl::StatusOr<std::shared_ptr<Ticket>> ticket = AdmitIncoming();
  if (!ticket.ok()) {
    incoming_.Clear();
    StopReadingLocked(ticket.status());
    return nullptr;
  }
  std::shared_ptr<RequestRecord> record = record_;
  if (is_request_stream()) {
    record = std::make_shared<RequestRecord>("grpc", record_->id());
    record->route = record_->route;
  }
  record->key_name = (*ticket)->key_name();
  auto exchange = std::make_shared<Exchange>(shared_from_this(), incoming_, *std::move(ticket),
                                             std::move(record),
                                             is_request_stream() ? service().HoldDrain() : nullptr);
  exchanges_[exchange.get()] = nullptr;
  decoding_ = served_ = true;
  closed_ = !is_request_stream();
  return exchange;
}

void Call::OnWriteDone(bool ok) {
  std::list<Outgoing> done;  // outlives the lock, which an exchange's destructor takes
  Lock lock(mutex_);
  writing_ = false;
  if (!ok) DisconnectLocked();
  done.splice(done.end(), outbox_, outbox_.begin(),
              disconnected_ ? outbox_.end() : std::next(outbox_.begin()));
  for (const Outgoing& outgoing : done) unsent_bytes_ -= outgoing.bytes.Length();
  RunActions(std::move(lock));
  done.front().exchange->OnWritten(ok, done.front().last);
}

void Call::OnCancel() {
  Lock lock(mutex_);
  DisconnectLocked();
  RunActions(std::move(lock));
}

void Call::OnDone() {
  // Each request of a stream has a log line of its own.
  if (is_request_stream() && (served_ || status_.ok())) record_->logged = false;
  // A read fails in the same way for a cancelled call and for one without a request, so the two
  // can be told apart only here.
  const bool left_early = disconnected_ && absl::IsInvalidArgument(status_);
  if (!served_) record_->code = left_early ? absl::StatusCode::kCancelled : status_.code();
  record_->delivered = !disconnected_;
  record_.reset();
  hold_.reset();
  calls_.Remove(*this);
}

void Call::StopReadingLocked(const absl::Status& status) {
  if (!std::exchange(closed_, true)) status_ = status;
}

void Call::FailLocked(const absl::Status& error) {
  closed_ = true;
  if (std::exchange(failed_, true)) return;
  if (!finished_) status_ = error;
  for (const auto& [exchange, source] : exchanges_) {
    source ? source->Cancel() : exchange->ticket()->Cancel();
  }
}

void Call::DisconnectLocked() {
  disconnected_ = true;
  FailLocked(absl::CancelledError("the call was cancelled"));
}

bool Call::HasRoomLocked() const {
  return !decoding_ && exchanges_.size() < kMaxRequestsInStream &&
         unsent_bytes_ < kMaxUnsentBytesInStream;
}

Call::Action Call::NextActionLocked() {
  if (finished_) return Action::kNone;
  if (std::exchange(cancel_due_, false)) return Action::kCancel;
  if (!writing_ && !outbox_.empty()) {
    writing_ = headers_sent_ = true;
    ticks_waited_ = 0;
    return Action::kWrite;
  }
  if (headers_due_ && !std::exchange(headers_sent_, true)) return Action::kSendHeaders;
  if (!closed_ && !reading_ && HasRoomLocked()) {
    reading_ = true;
    return Action::kRead;
  }
  finished_ = closed_ && exchanges_.empty();
  return finished_ ? Action::kFinish : Action::kNone;
}

// gRPC is called without the lock, since it may run a reaction on the same thread.
void Call::RunActions(Lock lock) {
  if (std::exchange(running_actions_, true)) return;
  for (Action action = NextActionLocked(); action != Action::kNone; action = NextActionLocked()) {
    const grpc::ByteBuffer* outgoing = action == Action::kWrite ? &outbox_.front().bytes : nullptr;
    lock.unlock();
    if (action == Action::kCancel) context_.TryCancel();
    if (action == Action::kSendHeaders) StartSendInitialMetadata();
    if (action == Action::kWrite) StartWrite(outgoing);
    if (action == Action::kRead) StartRead(&incoming_);
    if (action == Action::kFinish) Finish(ToGrpcStatus(status_, context_));
    lock.lock();
  }
  running_actions_ = false;
}

}  // namespace spillway
