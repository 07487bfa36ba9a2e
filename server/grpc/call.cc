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
      errors_end_call_(!takes_many() || MetadataOf(context, "triton_grpc_error") == "true"),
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
  // Between text's few times and deflate's best, so that neither lands far from its proper threads.
  if (IsCompressedMessage(incoming_)) ticket->SetInflation(64);
  return ticket;
}

void Call::Begin(absl::Status admission) {
  const absl::Status access =
      is_probe() ? service().Authorize(MetadataOf(context_, "authorization")).status()
                 : Admit().status();
  if (!is_probe()) admission.Update(access);
  Lock lock(mutex_);
  keyless_ = !access.ok();
  if (!admission.ok()) StopReadingLocked(admission);
  Pump(std::move(lock));
}

void Call::StopReading(const absl::Status& status) {
  Lock lock(mutex_);
  StopReadingLocked(status);
  Pump(std::move(lock));
}

void Call::Fail(const absl::Status& error) {
  Lock lock(mutex_);
  FailLocked(error);
  Pump(std::move(lock));
}

void Call::Tick(int64_t patience) {
  Lock lock(mutex_);
  const bool awaits_request = !takes_many() && !closed_;
  if (awaits_request && keyless_) patience = kKeylessRequestTimeout / kCallTick;
  // A client that is reading takes the error of its evicted request within a tick or two.
  const auto evicted = [](const Outgoing& outgoing) {
    return outgoing.exchange->ticket()->evicted();
  };
  if (std::ranges::any_of(outbox_, evicted)) patience = 2;
  if (!(writing_ || awaits_request) || ++ticks_waited_ <= patience) return;
  if (writing_) {
    cancel_due_ = true;
  } else if (keyless_) {
    StopReadingLocked(absl::DeadlineExceededError(
        fmt::format("without the API key, a request must arrive within {} ms; send it sooner",
                    kKeylessRequestTimeout.count())));
  } else {
    StopReadingLocked(absl::DeadlineExceededError(
        "the request did not arrive within the server's --stall-timeout; send it sooner"));
  }
  Pump(std::move(lock));
}

void Call::Write(Outgoing outgoing) {
  Lock lock(mutex_);
  if (broken_) return;
  const size_t bytes = outgoing.bytes.Length();
  outbox_.push_back(std::move(outgoing));
  unsent_bytes_ += bytes;
  Pump(std::move(lock));
}

void Call::SendHeaders() {
  Lock lock(mutex_);
  headers_due_ = true;
  Pump(std::move(lock));
}

void Call::CancelIfWriting() {
  Lock lock(mutex_);
  if (writing_) cancel_due_ = true;
  Pump(std::move(lock));
}

void Call::CancelWithCall(const Exchange* exchange, const std::shared_ptr<Generation>& source) {
  const Lock lock(mutex_);
  exchanges_[exchange] = source;
  if (failed_) source->Cancel();
}

void Call::OnMessageDropped() {
  Lock lock(mutex_);
  decoding_ = false;
  Pump(std::move(lock));
}

void Call::OnExchangeClosed(const Exchange* exchange) {
  Lock lock(mutex_);
  exchanges_.erase(exchange);
  Pump(std::move(lock));
}

void Call::OnReadDone(bool ok) {
  std::shared_ptr<Exchange> exchange;  // outlives the lock, which its destructor takes
  Lock lock(mutex_);
  reading_ = false;
  if (!ok) {
    StopReadingLocked(takes_many() ? absl::OkStatus()
                                   : InvalidArgument("the call has no request; send one"));
  } else if (!closed_) {
    exchange = OpenExchangeLocked();
  }
  Pump(std::move(lock));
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
  if (takes_many()) {
    record = std::make_shared<RequestRecord>("grpc", record_->id());
    record->route = record_->route;
  }
  record->key_name = (*ticket)->key_name();
  auto exchange =
      std::make_shared<Exchange>(shared_from_this(), incoming_, *std::move(ticket),
                                 std::move(record), takes_many() ? service().HoldDrain() : nullptr);
  exchanges_[exchange.get()] = nullptr;
  decoding_ = served_ = true;
  closed_ = !takes_many();
  return exchange;
}

void Call::OnWriteDone(bool ok) {
  std::list<Outgoing> done;  // outlives the lock, which an exchange's destructor takes
  Lock lock(mutex_);
  writing_ = false;
  if (!ok) BreakLocked();
  done.splice(done.end(), outbox_, outbox_.begin(),
              broken_ ? outbox_.end() : std::next(outbox_.begin()));
  for (const Outgoing& outgoing : done) unsent_bytes_ -= outgoing.bytes.Length();
  Pump(std::move(lock));
  done.front().exchange->OnWritten(ok, done.front().last);
}

void Call::OnCancel() {
  Lock lock(mutex_);
  BreakLocked();
  Pump(std::move(lock));
}

void Call::OnDone() {
  // A stream's requests have lines of their own.
  if (takes_many() && (served_ || status_.ok())) record_->logged = false;
  // A read fails alike for a cancelled call and for one without a request. Only now is it clear.
  const bool left_early = broken_ && absl::IsInvalidArgument(status_);
  if (!served_) record_->code = left_early ? absl::StatusCode::kCancelled : status_.code();
  record_->delivered = !broken_;
  record_.reset();
  hold_.reset();
  calls_.Forget(*this);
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

void Call::BreakLocked() {
  broken_ = true;
  FailLocked(absl::CancelledError("the call was cancelled"));
}

bool Call::HasRoomLocked() const {
  return !decoding_ && exchanges_.size() < kMaxRequestsInStream &&
         unsent_bytes_ < kMaxUnsentBytesInStream;
}

Call::Act Call::NextActLocked() {
  if (finished_) return Act::kNone;
  if (std::exchange(cancel_due_, false)) return Act::kCancel;
  if (!writing_ && !outbox_.empty()) {
    writing_ = headers_sent_ = true;
    ticks_waited_ = 0;
    return Act::kWrite;
  }
  if (headers_due_ && !std::exchange(headers_sent_, true)) return Act::kSendHeaders;
  if (!closed_ && !reading_ && HasRoomLocked()) {
    reading_ = true;
    return Act::kRead;
  }
  finished_ = closed_ && exchanges_.empty();
  return finished_ ? Act::kFinish : Act::kNone;
}

// gRPC is called without the lock, since it may run a reaction on the same thread.
void Call::Pump(Lock lock) {
  if (std::exchange(pumping_, true)) return;
  for (Act act = NextActLocked(); act != Act::kNone; act = NextActLocked()) {
    const grpc::ByteBuffer* outgoing = act == Act::kWrite ? &outbox_.front().bytes : nullptr;
    lock.unlock();
    if (act == Act::kCancel) context_.TryCancel();
    if (act == Act::kSendHeaders) StartSendInitialMetadata();
    if (act == Act::kWrite) StartWrite(outgoing);
    if (act == Act::kRead) StartRead(&incoming_);
    if (act == Act::kFinish) Finish(ReportStatus(status_, context_));
    lock.lock();
  }
  pumping_ = false;
}

}  // namespace spillway
