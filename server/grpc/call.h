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
// Any thread may change its state. One thread at a time then calls gRPC, in RunActions, and Finish
// is the last such call. So nothing touches gRPC's objects after OnDone, which cannot come before
// Finish. Callers hold a shared_ptr, except in gRPC's reactions, which OnDone waits for.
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
  [[nodiscard]] bool is_request_stream() const {
    return method_.kind == GrpcMethod::Kind::kRequestStream;
  }
  [[nodiscard]] bool errors_end_call() const { return errors_end_call_; }

  // Starts to read, unless `admission` or the API key refuses the call.
  void Begin(absl::Status admission);
  // Reads no more. Unless it had ended already, the call ends as `status` after its open exchanges.
  void StopReading(const absl::Status& status);
  // Cancels the open exchanges, and ends as this error unless another came first.
  void Fail(const absl::Status& error);
  // Ends a call whose client has stalled for more than `timeout_ticks`, or for two ticks if its
  // unread responses belong to an evicted request.
  void Tick(int64_t timeout_ticks);

  // Exchanges call the methods below.
  void Write(Outgoing outgoing);
  void SendHeaders();
  // Ends a call whose reader has stalled. A status would queue behind the unread data and keep the
  // call open.
  void CancelIfWriting();
  void CancelWithCall(const Exchange* exchange, const std::shared_ptr<Generation>& source);
  void OnMessageFreed();
  void OnExchangeClosed(const Exchange* exchange);

 private:
  using Lock = std::unique_lock<std::mutex>;
  enum class Action : uint8_t { kNone, kCancel, kSendHeaders, kWrite, kRead, kFinish };

  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnCancel() override;
  void OnDone() override;

  [[nodiscard]] absl::StatusOr<std::shared_ptr<Ticket>> Admit() const;
  [[nodiscard]] absl::StatusOr<std::shared_ptr<Ticket>> AdmitIncoming() const;
  std::shared_ptr<Exchange> OpenExchangeLocked();
  void StopReadingLocked(const absl::Status& status);
  void FailLocked(const absl::Status& error);
  void DisconnectLocked();
  [[nodiscard]] bool HasRoomLocked() const;
  Action NextActionLocked();
  void RunActions(Lock lock);

  OpenCalls& calls_;
  const GrpcMethod& method_;
  grpc::CallbackServerContext& context_;
  const bool errors_end_call_;
  DrainHold hold_;  // a stream of requests has none, since it may be idle; its exchanges do
  std::shared_ptr<RequestRecord> record_;
  grpc::ByteBuffer incoming_;  // gRPC uses it while `reading_`

  std::mutex mutex_;
  std::unordered_map<const Exchange*, std::shared_ptr<Generation>> exchanges_;
  std::list<Outgoing> outbox_;  // gRPC uses the first entry while `writing_`
  size_t unsent_bytes_ = 0;
  absl::Status status_;
  int64_t ticks_waited_ = 0;      // for the write under way, or for the one request
  bool unauthenticated_ = false;  // only probes are served without a key
  bool running_actions_ = false;
  bool reading_ = false;
  bool decoding_ = false;  // an exchange still holds its request's bytes
  bool writing_ = false;
  bool headers_due_ = false;
  bool headers_sent_ = false;
  bool cancel_due_ = false;
  bool served_ = false;        // it has had an exchange
  bool closed_ = false;        // no further request will be read
  bool failed_ = false;        // its exchanges are cancelled
  bool disconnected_ = false;  // nothing more can reach the client
  bool finished_ = false;
};

}  // namespace spillway
