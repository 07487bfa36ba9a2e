#pragma once

#include <array>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "server/api/exchange.h"
#include "server/http/connection/pace.h"
#include "server/http/connection/request_parser.h"
#include "server/http/connection/wire_buffer.h"
#include "server/http/http_port.h"
#include "server/http/request_admission.h"
#include "server/service/service.h"
#include "server/service/telemetry/request_record.h"

namespace spillway {

// One client's connection, which carries one request at a time. It keeps reading while it answers,
// because that is how a client's leaving shows.
//
// Apart from Responder's, its methods belong to the I/O thread. It is owned by its pending
// operations and by whoever is still to answer, and keeps the I/O loop running until they let go.
class Connection final : public Responder, public std::enable_shared_from_this<Connection> {
 public:
  using Clock = std::chrono::steady_clock;
  using Executor = boost::asio::io_context::executor_type;
  using Socket = boost::asio::basic_stream_socket<boost::asio::ip::tcp, Executor>;

  // With either of these, it gets no answers but those to probes.
  struct Standing {
    bool late = false;     // it came after a drain had stopped admitting
    bool surplus = false;  // it came when the port had all the connections that it may
  };

  Connection(Socket socket, const HttpPort& port, Standing standing);

  void Start();
  // Closes once no reply is under way.
  void Retire();
  void Close();
  void CloseIfOverdue(Clock::time_point now);
  // While later requests fill their buffer, no read is under way to show that the client has gone.
  void CloseIfLeftUnread();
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
    kDraining,   // closing with input unread would reset the connection and lose the reply
    kClosed,
  };

  void Read();
  void OnRead(size_t size);
  void Parse();
  void Dispatch();
  // Answers whatever the client may be sending, and then closes.
  void Refuse(const HttpResponse& response);
  void BeginRequest();
  void EndRequest();
  void QueueResponse(const HttpResponse& response);
  void QueueEvents(const std::string& events, bool last);
  void FinishReply();
  void Write();
  // Tells the ticket what waits for the client to read, and since when.
  void NoteUnsent();
  void OnWritten(size_t size);
  void OnAllWritten();
  // Settles the status and whether the connection lives on. Returns the headers of every reply.
  std::string BeginReply(int status);

  boost::asio::executor_work_guard<Executor> work_;
  Socket socket_;
  const HttpPort& port_;
  const Standing standing_;
  const Clock::duration timeout_;
  Pace pace_{timeout_};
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
  TicketOrRefusal ticket_;
  DrainHold hold_;
};

}  // namespace spillway
