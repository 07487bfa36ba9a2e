#pragma once

#include <array>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "server/http/exchange.h"
#include "server/http/request_parser.h"
#include "server/service/request_record.h"
#include "server/service/service.h"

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

  // A `late` one gets no answers but those to probes.
  Connection(Socket socket, Service& service, Clock::duration idle_timeout, bool late);

  void Start();
  // Answers whatever the client may be sending, and then closes.
  void Refuse(const HttpResponse& response);
  // Closes once no reply is under way.
  void Retire();
  void Close();
  void CloseIfOverdue(Clock::time_point now);
  // Closes if no byte of a request has come since then.
  void CloseIfIdleSince(Clock::time_point time);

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
  void BeginRequest();
  void EndRequest();
  void QueueResponse(const HttpResponse& response);
  void QueueEvents(const std::string& events, bool last);
  void Write();
  void WriteRest();
  void OnWritten(size_t size);
  void OnAllWritten();
  // Settles the status and whether the connection lives on. Returns the headers of every reply.
  std::string BeginReply(int status);

  boost::asio::executor_work_guard<Executor> work_;
  Socket socket_;
  Service& service_;
  const Clock::duration idle_timeout_;
  const bool late_;
  Clock::time_point deadline_;
  Phase phase_ = Phase::kReceiving;

  std::array<char, 16 << 10> read_buffer_{};
  std::string input_;
  bool reading_ = false;
  RequestParser parser_;
  bool sent_continue_ = false;

  bool keep_alive_ = false;
  bool chunked_ = false;
  bool head_only_ = false;
  std::shared_ptr<Generation> generation_;
  // From a request's head until its reply has been written.
  std::shared_ptr<RequestRecord> record_;
  DrainHold hold_;

  std::string queued_;   // gathers while a write is under way
  std::string writing_;  // empty unless one is
  size_t written_ = 0;
};

}  // namespace spillway
