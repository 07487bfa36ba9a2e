#include "server/http/connection.h"

#include <netinet/tcp.h>

#include <boost/asio/post.hpp>
#include <utility>

#include "server/http/routes.h"
#include "server/service/contained.h"

namespace spillway {
namespace {

using boost::system::error_code;

// How much of later requests is buffered while one is being answered.
constexpr size_t kMaxPipelinedBytes = 64 << 10;
// Up to here a body is read even without the API key, so that the connection outlives its 401.
constexpr size_t kMaxUnauthorizedBytes = 64 << 10;
// Left alone, the kernel takes megabytes for a slow reader, and then reports no progress until a
// third of them have gone, which looks like a stall.
constexpr int kMaxUnsentBytes = 64 << 10;
constexpr std::chrono::seconds kDrainTime(10);

// Part of a reply may have been queued, so no error can follow it.
template <typename Work>
void CloseOnException(Connection& connection, const Work& work) {
  if (!Contained(work).ok()) connection.Close();
}

}  // namespace

Connection::Connection(Socket socket, Service& service, Clock::duration idle_timeout, bool late)
    : work_(socket.get_executor()),
      socket_(std::move(socket)),
      service_(service),
      idle_timeout_(idle_timeout),
      late_(late),
      deadline_(Clock::now() + idle_timeout) {}

void Connection::Start() {
  error_code ignored;
  socket_.set_option(boost::asio::ip::tcp::no_delay(true), ignored);
  setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kMaxUnsentBytes,
             sizeof kMaxUnsentBytes);
  Read();
}

void Connection::Refuse(const HttpResponse& response) {
  keep_alive_ = false;
  head_only_ = false;
  BeginRequest();
  QueueResponse(response);
}

void Connection::Retire() {
  keep_alive_ = false;
  if (phase_ == Phase::kReceiving || phase_ == Phase::kDraining) Close();
}

void Connection::Close() {
  phase_ = Phase::kClosed;
  if (generation_) std::exchange(generation_, nullptr)->Cancel();
  EndRequest();
  error_code ignored;
  socket_.close(ignored);
}

void Connection::CloseIfOverdue(Clock::time_point now) {
  // While a request is open, it is the service that watches for a stalled reader.
  if (now > deadline_ && phase_ != Phase::kAnswering && phase_ != Phase::kStreaming) Close();
}

void Connection::CloseIfIdleSince(Clock::time_point time) {
  if (phase_ == Phase::kReceiving && !parser_.has_begun() && deadline_ - idle_timeout_ < time)
    Close();
}

void Connection::Send(HttpResponse response) {
  boost::asio::post(work_.get_executor(),
                    [self = shared_from_this(), response = std::move(response)] {
                      if (self->phase_ == Phase::kClosed) return;
                      CloseOnException(*self, [&] { self->QueueResponse(response); });
                    });
}

void Connection::SendEvents(std::string events, bool last) {
  boost::asio::post(work_.get_executor(),
                    [self = shared_from_this(), events = std::move(events), last] {
                      if (self->phase_ == Phase::kClosed) return;
                      CloseOnException(*self, [&] { self->QueueEvents(events, last); });
                    });
}

void Connection::Read() {
  if (reading_ || phase_ == Phase::kClosed || input_.size() > kMaxPipelinedBytes) return;
  reading_ = true;
  socket_.async_read_some(boost::asio::buffer(read_buffer_),
                          [self = shared_from_this()](const error_code& error, size_t size) {
                            self->reading_ = false;
                            error ? self->Close()
                                  : CloseOnException(*self, [&] { self->OnRead(size); });
                          });
}

void Connection::OnRead(size_t size) {
  if (phase_ != Phase::kDraining) input_.append(read_buffer_.data(), size);
  if (phase_ == Phase::kReceiving) Parse();
  Read();
}

void Connection::Parse() {
  if (const std::optional<HttpResponse> refusal = parser_.Consume(input_)) {
    Refuse(*refusal);
    return;
  }
  if (!parser_.has_head()) return;
  BeginRequest();
  deadline_ = Clock::now() + idle_timeout_;
  if (!parser_.done()) {
    if (parser_.body_bytes() > kMaxUnauthorizedBytes) {
      if (const absl::Status access = service_.Authorize(parser_.authorization()); !access.ok()) {
        Refuse(ErrorResponse(access));
        return;
      }
    }
    if (parser_.expects_continue() && !std::exchange(sent_continue_, true)) {
      queued_ += "HTTP/1.1 100 Continue\r\n\r\n";
      Write();
    }
    return;
  }

  phase_ = Phase::kAnswering;
  sent_continue_ = false;
  keep_alive_ = parser_.keep_alive();
  chunked_ = parser_.accepts_chunks();
  HttpRequest request = parser_.Take();
  request.late = late_;
  head_only_ = request.method == "HEAD";
  if (head_only_) request.method = "GET";
  generation_ = Route(service_, std::move(request), shared_from_this(), record_);
  if (generation_) generation_->Next();
}

void Connection::BeginRequest() {
  if (record_) return;
  const bool has_head = parser_.has_head();
  record_ = std::make_shared<RequestRecord>("http", has_head ? parser_.request_id() : "");
  // The others are answered on the spot, and a stream of them must not prolong a drain.
  if (has_head && parser_.is_post() && !late_) hold_ = service_.HoldDrain();
}

void Connection::EndRequest() {
  record_.reset();
  hold_.reset();
}

std::string Connection::BeginReply(int status) {
  record_->http_status = status;
  // The client's next connection then goes to another replica.
  if (service_.draining()) keep_alive_ = false;
  return fmt::format("X-Request-Id: {}\r\n{}", record_->id(),
                     keep_alive_ ? "" : "Connection: close\r\n");
}

void Connection::QueueResponse(const HttpResponse& response) {
  queued_ += fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\n{}{}\r\n",
                         response.status, ReasonPhrase(response.status), response.content_type,
                         response.body.size(), response.extra_headers, BeginReply(response.status));
  record_->code = response.code;
  if (!head_only_) queued_ += response.body;
  phase_ = Phase::kFinishing;
  Write();
}

void Connection::QueueEvents(const std::string& events, bool last) {
  if (phase_ == Phase::kAnswering) {
    // X-Accel-Buffering keeps nginx from holding events back.
    queued_ += fmt::format(
        "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nCache-Control: no-cache\r\n"
        "X-Accel-Buffering: no\r\n{}{}\r\n",
        chunked_ ? "Transfer-Encoding: chunked\r\n" : "", BeginReply(200));
  }
  phase_ = last ? Phase::kFinishing : Phase::kStreaming;
  if (!chunked_) {
    queued_ += events;
  } else {
    if (!events.empty()) queued_ += fmt::format("{:x}\r\n{}\r\n", events.size(), events);
    if (last) queued_ += "0\r\n\r\n";
  }
  Write();
}

void Connection::Write() {
  if (!writing_.empty()) return;
  if (queued_.empty()) {
    OnAllWritten();
    return;
  }
  writing_ = std::exchange(queued_, {});
  written_ = 0;
  WriteRest();
}

void Connection::WriteRest() {
  deadline_ = Clock::now() + idle_timeout_;
  socket_.async_write_some(boost::asio::buffer(writing_) + written_,
                           [self = shared_from_this()](const error_code& error, size_t size) {
                             error ? self->Close()
                                   : CloseOnException(*self, [&] { self->OnWritten(size); });
                           });
}

void Connection::OnWritten(size_t size) {
  written_ += size;
  if (written_ < writing_.size()) {
    WriteRest();
    return;
  }
  std::string().swap(writing_);  // an idle connection should not keep a large reply's memory
  Write();
}

void Connection::OnAllWritten() {
  if (phase_ == Phase::kStreaming) generation_->Next();
  if (phase_ != Phase::kFinishing) return;
  generation_.reset();
  record_->delivered = true;
  EndRequest();
  if (keep_alive_) {
    phase_ = Phase::kReceiving;
    deadline_ = Clock::now() + idle_timeout_;
    Parse();
  } else {
    phase_ = Phase::kDraining;
    deadline_ = Clock::now() + kDrainTime;
    input_.clear();
    error_code ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
  }
  Read();
}

}  // namespace spillway
