#include "server/grpc/exchange.h"

#include <grpc/slice.h>
#include <grpcpp/support/slice.h>

#include <utility>

#include "server/grpc/call.h"
#include "server/grpc/decode_message.h"
#include "server/grpc/grpc_limits.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

grpc::ByteBuffer EncodeMessage(const google::protobuf::Message& message) {
  const std::string bytes = message.SerializeAsString();
  const grpc::Slice slice(bytes.data(), bytes.size());
  return {&slice, 1};
}

}  // namespace

Exchange::Exchange(std::shared_ptr<Call> call, grpc::ByteBuffer& message,
                   std::shared_ptr<Ticket> ticket, std::shared_ptr<RequestRecord> record,
                   DrainHold hold)
    : call_(std::move(call)),
      ticket_(std::move(ticket)),
      record_(std::move(record)),
      hold_(std::move(hold)) {
  message_.Swap(&message);
}

Exchange::~Exchange() {
  FreeMessage();
  record_.reset();  // its log line is written before a drain can end
  call_->OnExchangeClosed(this);
}

Service& Exchange::service() const { return call_->service(); }

bool Exchange::errors_end_call() const { return call_->errors_end_call(); }

absl::Status Exchange::Decode(google::protobuf::Message& request) {
  const size_t max_bytes = call_->is_probe() ? kMaxProbeBytes : kMaxRequestBytes;
  absl::Status status = DecodeMessage(message_, max_bytes, *ticket_, request);
  // A stream's client could not tell which of its requests went unread, so the stream ends.
  if (absl::IsResourceExhausted(status)) call_->StopReading(status);
  FreeMessage();
  return status;
}

void Exchange::FreeMessage() {
  if (std::exchange(decoded_, true)) return;
  message_.Clear();
  call_->OnMessageFreed();
}

void Exchange::Generate(RequestReader read, Listener listener) {
  auto observe = [self = shared_from_this(), listener = std::move(listener)](Update update) {
    self->record_->Observe(update);
    listener(std::move(update));
  };
  Attach(service().Generate(ticket_, std::move(read), std::move(observe)));
}

// `source_` needs no lock: only a last update can come before the first Next, and handling it does
// not use `source_`.
void Exchange::Attach(std::shared_ptr<Generation> source) {
  source_ = std::move(source);
  call_->CancelWithCall(this, source_);
  source_->Next();
}

void Exchange::Write(const google::protobuf::Message& response, bool last) {
  grpc::ByteBuffer bytes = EncodeMessage(response);
  ticket_->ForceHold(Ticket::Use::kUnsent, ticket_->held(Ticket::Use::kUnsent) + bytes.Length());
  ticket_->SetWaitingSince(Ticket::Clock::now());
  call_->Write({.bytes = bytes, .exchange = shared_from_this(), .last = last});
}

void Exchange::Send(const google::protobuf::Message& response) { Write(response, /*last=*/false); }

void Exchange::SkipUpdate() {
  call_->SendHeaders();
  source_->Next();
}

void Exchange::SendLast(const google::protobuf::Message& response) {
  Write(response, /*last=*/true);
}

void Exchange::End(const absl::Status& status) {
  record_->code = status.code();
  if (absl::IsDeadlineExceeded(status)) call_->CancelIfWriting();
  if (!status.ok() && errors_end_call()) call_->Fail(status);
}

void Exchange::OnWritten(bool ok, bool last) {
  ticket_->ForceHold(Ticket::Use::kUnsent, 0);  // only an error can have been queued behind it
  ticket_->ClearWaiting();
  if (last) {
    record_->delivered = ok;
  } else if (ok) {
    source_->Next();
  }
}

}  // namespace spillway
