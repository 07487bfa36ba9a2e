#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include <memory>

#include "server/service/service.h"
#include "server/service/telemetry/request_record.h"

namespace spillway {

class Call;

// One request of a call, and its responses. It is open for as long as anything holds it, which
// each unsent response does, and a call finishes only when none is open. So a request cannot be
// lost or end twice, and nothing can use a call that is over.
class Exchange : public std::enable_shared_from_this<Exchange> {
 public:
  Exchange(std::shared_ptr<Call> call, grpc::ByteBuffer& message, std::shared_ptr<Ticket> ticket,
           std::shared_ptr<RequestRecord> record, DrainHold hold);
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  ~Exchange();

  [[nodiscard]] Service& service() const;
  [[nodiscard]] const std::shared_ptr<Ticket>& ticket() const { return ticket_; }
  // Whether the client wants a failed request to end its whole stream.
  [[nodiscard]] bool errors_end_call() const;

  // Parses the request and frees its bytes. Call it at most once, and unless the method is a
  // probe, on a worker thread.
  absl::Status Decode(google::protobuf::Message& request);
  // Starts a generation, and attaches it.
  void Generate(RequestReader read, Listener listener);
  // `source` is asked for its first update now, and for another whenever a response is written. It
  // is cancelled with the call.
  void Attach(std::shared_ptr<Generation> source);

  // Call one of these three for each update of the source.
  void Send(const google::protobuf::Message& response);
  void SkipUpdate();
  void SendLast(const google::protobuf::Message& response);
  // Records the outcome. An error also ends the call, if errors_end_call().
  void End(const absl::Status& status);

  // The call reports that a response was written, or never will be.
  void OnWritten(bool ok, bool last);

 private:
  void FreeMessage();
  void Write(const google::protobuf::Message& response, bool last);

  std::shared_ptr<Call> call_;
  grpc::ByteBuffer message_;
  const std::shared_ptr<Ticket> ticket_;
  std::shared_ptr<RequestRecord> record_;
  DrainHold hold_;
  std::shared_ptr<Generation> source_;
  bool decoded_ = false;
};

}  // namespace spillway
