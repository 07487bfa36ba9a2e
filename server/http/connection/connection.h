#pragma once

#include <array>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "server/http/connection/admission.h"
#include "server/http/connection/request_parser.h"
#include "server/http/connection/transfer_deadline.h"
#include "server/http/connection/wire_buffer.h"
#include "server/http/cors.h"
#include "server/http/messages.h"
#include "server/service/service.h"
#include "server/service/telemetry/request_record.h"

namespace spillway {

// One client's connection, which carries one request at a time. It keeps reading while it answers,
// because a failed read is how it learns that the client has gone.
// Only the methods of ResponseSink may be called outside the I/O thread. Pending operations and
// handlers share ownership of it, and it keeps the I/O loop running until it is destroyed.
class Connection final : public ResponseSink, public std::enable_shared_from_this<Connection> {
 public:
  using Clock = std::chrono::steady_clock;
  using Executor = boost::asio::io_context::executor_type;
  using Socket = boost::asio::basic_stream_socket<boost::asio::ip::tcp, Executor>;

  // If either is set, the connection is served only probes.
  struct Restrictions {
    bool during_drain = false;  // it opened after the server stopped admitting
    bool over_limit = false;    // it opened when the port had max_connections
  };

  Connection(Socket socket, const HttpPort& port, Restrictions restrictions);

  void Start();
  void CloseAfterReply();
  void Close();
  void CloseIfOverdue(Clock::time_point now);
  // Polls for a hang-up while reading is paused because pipelined requests fill the buffer.
  void CloseIfClientGone();
  // Closes if no byte of a request has come since then.
  void CloseIfIdleSince(Clock::time_point time);
  // Frees what the connection holds for a request that the memory account has evicted.
  void CloseIfEvicted();

  void Send(HttpResponse response) override;
  void SendEvents(std::string events, bool last) override;

 private:
  enum class Phase : uint8_t {
    kReceiving,
    kAnswering,
    kStreaming,  // the head of an event stream has been queued
    kFinishing,  // the whole reply has been queued
    kLingering,  // closing with input unread would reset the connection and lose the reply
    kClosed,
  };

  void Read();
  void OnRead(size_t size);
  void Parse();
  void Dispatch();
  // Sends the error without waiting for the rest of the request, and then closes.
  void Refuse(const HttpError& error);
  void BeginRequest();
  void EndRequest();
  void QueueResponse(const HttpResponse& response);
  void QueueEvents(const std::string& events, bool last);
  void FinishReply();
  void Write();
  // Tells the ticket how many bytes the client has not read, and since when.
  void ChargeUnsent();
  void OnWritten(size_t size);
  void OnAllWritten();
  // Records the status, decides on keep-alive, and returns the headers that every reply has.
  std::string BeginReply(int status);

  boost::asio::executor_work_guard<Executor> work_;
  Socket socket_;
  const HttpPort& port_;
  const Restrictions restrictions_;
  const Clock::duration timeout_;
  TransferDeadline deadline_{timeout_};
  Phase phase_ = Phase::kReceiving;

  std::array<char, 16 << 10> read_buffer_{};
  WireBuffer wire_;
  bool reading_ = false;
  bool writing_ = false;
  std::string input_;
  RequestParser parser_;
  bool sent_continue_ = false;
  std::string address_;  // the client's
  OwnAddress own_address_;

  bool keep_alive_ = false;
  bool chunked_ = false;
  bool head_only_ = false;
  std::string cors_headers_;
  std::shared_ptr<Generation> generation_;
  // From a request's head until its reply has been written.
  std::shared_ptr<RequestRecord> record_;
  TicketOrError ticket_;
  DrainHold hold_;
};

}  // namespace spillway
