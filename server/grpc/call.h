#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/server_callback.h>

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "server/grpc/method.h"
#include "server/service/service.h"
#include "server/service/telemetry/request_record.h"

namespace spillway {

class OpenCalls;

// A call of any method, as bytes in both directions. That way the key and the limits are checked
// before a message is read, and workers parse it rather than gRPC's threads.
//
// Any thread may change its state. One at a time then acts on it, in Pump, with Finish as the very
// last act. So nothing touches gRPC's objects after OnDone, which cannot come before Finish.
// Callers hold a shared_ptr, except in reactions, which OnDone waits for.
class Call final : public grpc::ServerBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>,
                   public std::enable_shared_from_this<Call> {
 public:
  struct Outgoing {
    grpc::ByteBuffer bytes;
    std::shared_ptr<Exchange> exchange;
    bool last = false;  // of its exchange
  };

  Call(OpenCalls& calls, const GrpcMethod& method, grpc::CallbackServerContext& context);

  [[nodiscard]] Service& service() const;
  [[nodiscard]] bool is_probe() const { return method_.kind == GrpcMethod::Kind::kProbe; }
  [[nodiscard]] bool takes_many() const { return method_.kind == GrpcMethod::Kind::kManyRequests; }
  [[nodiscard]] bool errors_end_call() const { return errors_end_call_; }

  // Starts to read, unless `admission` or the API key refuses the call.
  void Begin(absl::Status admission);
  // Reads no more. Unless it had ended already, the call ends as `status` after its open exchanges.
  void StopReading(const absl::Status& status);
  // Cancels the open exchanges, and ends as this error unless another came first.
  void Fail(const absl::Status& error);
  // Gives up on a client that has kept the call waiting for more than `patience` ticks, or at
  // once if what it has not read belongs to an evicted request.
  void Tick(int64_t patience);

  // For exchanges.
  void Write(Outgoing outgoing);
  void SendHeaders();
  // A status would queue behind what a stalled reader does not take, and hold the call open.
  void CancelIfWriting();
  void CancelWithCall(const Exchange* exchange, const std::shared_ptr<Generation>& source);
  void OnMessageDropped();
  void OnExchangeClosed(const Exchange* exchange);

 private:
  using Lock = std::unique_lock<std::mutex>;
  enum class Act : uint8_t { kNone, kCancel, kSendHeaders, kWrite, kRead, kFinish };

  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override;

  [[nodiscard]] absl::StatusOr<std::shared_ptr<Ticket>> Admit() const;
  [[nodiscard]] absl::StatusOr<std::shared_ptr<Ticket>> AdmitIncoming() const;
  std::shared_ptr<Exchange> OpenExchangeLocked();
  void StopReadingLocked(const absl::Status& status);
  void FailLocked(const absl::Status& error);
  void BreakLocked();
  [[nodiscard]] bool HasRoomLocked() const;
  Act NextActLocked();
  void Pump(Lock lock);

  OpenCalls& calls_;
  const GrpcMethod& method_;
  grpc::CallbackServerContext& context_;
  const bool errors_end_call_;
  DrainHold hold_;  // a stream of requests has none, since it may be idle; its exchanges do
  std::shared_ptr<RequestRecord> record_;
  grpc::ByteBuffer incoming_;  // gRPC's while `reading_`

  std::mutex mutex_;
  std::unordered_map<const Exchange*, std::shared_ptr<Generation>> exchanges_;
  std::list<Outgoing> outbox_;  // the first is gRPC's while `writing_`
  size_t unsent_bytes_ = 0;
  absl::Status status_;
  int64_t ticks_waited_ = 0;  // for the write under way, or for the one request
  bool keyless_ = false;      // only a probe is served so
  bool pumping_ = false;
  bool reading_ = false;
  bool decoding_ = false;  // an exchange still holds its request's bytes
  bool writing_ = false;
  bool headers_due_ = false;
  bool headers_sent_ = false;
  bool cancel_due_ = false;
  bool served_ = false;  // it has had an exchange
  bool closed_ = false;  // to further requests
  bool failed_ = false;  // its exchanges are cancelled
  bool broken_ = false;  // nothing more can reach the client
  bool finished_ = false;
};

}  // namespace spillway
