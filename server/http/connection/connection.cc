#include "server/http/connection/connection.h"

#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <boost/asio/post.hpp>
#include <utility>

#include "absl/strings/strip.h"
#include "server/http/routes.h"
#include "server/service/catch_exceptions.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

using boost::system::error_code;

// How much of later requests is buffered while one is being answered.
constexpr size_t kMaxPipelinedBytes = 64 << 10;
// By default the kernel buffers megabytes for a slow reader, and then reports no progress until a
// third of them have gone, which looks like a stall.
constexpr int kMaxUnsentBytes = 64 << 10;
// This is long enough for a client that is reading to receive the error of its evicted request.
constexpr std::chrono::milliseconds kEvictionGrace(250);
constexpr std::chrono::seconds kLingerTime(10);
constexpr std::chrono::milliseconds kOverLimitTimeout(5000);

// Part of a reply may have been queued, so no error can follow it.
template <typename Work>
void CloseOnException(Connection& connection, const Work& work) {
  if (!CatchExceptions(work).ok()) connection.Close();
}

// A socket for both families shows an IPv4 address inside an IPv6 one.
std::string AddressText(const boost::asio::ip::tcp::endpoint& endpoint) {
  return std::string(absl::StripPrefix(endpoint.address().to_string(), "::ffff:"));
}

// `headers` are further header lines, each with its line break.
std::string ResponseHead(const HttpResponse& response, std::string_view headers) {
  return fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\n{}{}\r\n",
                     response.status, ReasonPhrase(response.status), response.content_type,
                     response.body.size(), response.extra_headers, headers);
}

std::string EventStreamHead(bool chunked, std::string_view headers) {
  // X-Accel-Buffering keeps nginx from holding events back.
  return fmt::format(
      "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nCache-Control: no-cache\r\n"
      "X-Accel-Buffering: no\r\n{}{}\r\n",
      chunked ? "Transfer-Encoding: chunked\r\n" : "", headers);
}

std::string EncodeChunk(std::string_view text, bool last) {
  // A chunk of no bytes ends the body.
  std::string chunks = text.empty() ? "" : fmt::format("{:x}\r\n{}\r\n", text.size(), text);
  if (last) chunks += "0\r\n\r\n";
  return chunks;
}

}  // namespace

Connection::Connection(Socket socket, const HttpPort& port, Restrictions restrictions)
    : work_(socket.get_executor()),
      socket_(std::move(socket)),
      port_(port),
      restrictions_(restrictions),
      timeout_(restrictions.over_limit ? std::min(port.options.idle_timeout, kOverLimitTimeout)
                                       : port.options.idle_timeout),
      wire_(port.tls) {}

void Connection::Start() {
  error_code ignored;
  socket_.set_option(boost::asio::ip::tcp::no_delay(true), ignored);
  setsockopt(socket_.native_handle(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &kMaxUnsentBytes,
             sizeof kMaxUnsentBytes);
  address_ = AddressText(socket_.remote_endpoint(ignored));
  const boost::asio::ip::tcp::endpoint own = socket_.local_endpoint(ignored);
  own_address_ = {port_.options.host, AddressText(own), own.port()};
  Read();
}

void Connection::CloseAfterReply() {
  keep_alive_ = false;
  if (phase_ == Phase::kReceiving || phase_ == Phase::kLingering) Close();
}

void Connection::Close() {
  phase_ = Phase::kClosed;
  if (generation_) std::exchange(generation_, nullptr)->Cancel();
  if (ticket_.ok()) (*ticket_)->Cancel();
  EndRequest();
  error_code ignored;
  socket_.close(ignored);
}

void Connection::CloseIfOverdue(Clock::time_point now) {
  // While a request is open, it is the service that watches for a stalled reader.
  if (phase_ == Phase::kAnswering || phase_ == Phase::kStreaming || !deadline_.Overdue(now)) return;
  if (phase_ != Phase::kReceiving || !parser_.has_begun()) {
    Close();
    return;
  }
  CloseOnException(*this, [this] {
    Refuse({absl::DeadlineExceededError(
        fmt::format("the request paused for {:g} s, or came at under {} KiB/s; send it faster",
                    std::chrono::duration<double>(timeout_).count(),
                    TransferDeadline::kMinBytesPerSecond >> 10))});
  });
}

void Connection::CloseIfClientGone() {
  if (reading_ || phase_ == Phase::kClosed) return;
  pollfd peer{.fd = socket_.native_handle(), .events = POLLRDHUP, .revents = 0};
  if (poll(&peer, 1, /*timeout=*/0) > 0) Close();
}

void Connection::CloseIfIdleSince(Clock::time_point time) {
  if (phase_ == Phase::kReceiving && !parser_.has_begun() && deadline_.start() < time) Close();
}

void Connection::CloseIfEvicted() {
  if (!ticket_.ok() || !(*ticket_)->evicted()) return;
  if (phase_ == Phase::kReceiving) {
    CloseOnException(*this, [this] { Refuse({(*ticket_)->status()}); });
  } else if (wire_.held_bytes() > 0 && Clock::now() - wire_.held_since() > kEvictionGrace) {
    Close();
  }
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
  if (phase_ == Phase::kClosed) return;
  const WireBuffer::Received received = phase_ == Phase::kLingering
                                            ? WireBuffer::Received::kOk
                                            : wire_.Receive({read_buffer_.data(), size}, input_);
  // The write starts at once, so even a closing connection tells why its handshake failed.
  if (wire_.held_bytes() > 0) Write();
  if (received == WireBuffer::Received::kClosed) {
    Close();
  } else if (received == WireBuffer::Received::kNotTls) {
    Refuse({WithErrorCode(InvalidArgument("this port speaks TLS; use https://"), "tls_required")});
  } else if (phase_ == Phase::kReceiving) {
    Parse();
  }
  Read();
}

void Connection::Parse() {
  const size_t body_before = parser_.body_bytes();
  if (const std::optional<HttpError> refusal = parser_.Consume(input_)) {
    Refuse(*refusal);
    return;
  }
  if (!parser_.has_head()) return;
  BeginRequest();
  deadline_.Advance(parser_.body_bytes() - body_before);
  const absl::Status admission = AdmitBody(parser_, port_, restrictions_.over_limit, ticket_);
  if (!admission.ok()) {
    Refuse({admission});
  } else if (parser_.done()) {
    Dispatch();
  } else if (parser_.expects_continue() && !std::exchange(sent_continue_, true)) {
    wire_.Queue("HTTP/1.1 100 Continue\r\n\r\n");
    Write();
  }
}

void Connection::Dispatch() {
  phase_ = Phase::kAnswering;
  sent_continue_ = false;
  keep_alive_ = parser_.keep_alive() && !restrictions_.over_limit;
  chunked_ = parser_.accepts_chunks();
  const bool from_allowed_page = AllowsOrigin(port_.options.cors_origins, parser_.Header("Origin"));
  std::string wanted_headers = parser_.Header("Access-Control-Request-Headers");
  HttpRequest request = parser_.Take();
  request.ticket = ticket_;
  if (ticket_.ok()) (*ticket_)->ClearWaiting();
  request.during_drain = restrictions_.during_drain;
  if (from_allowed_page && request.method == "OPTIONS") {
    request.preflight = std::move(wanted_headers);
  }
  head_only_ = request.method == "HEAD";
  if (head_only_) request.method = "GET";
  generation_ = Route(port_.service, std::move(request), shared_from_this(), record_);
  if (generation_) generation_->Next();
}

void Connection::Refuse(const HttpError& error) {
  const HttpResponse response = ErrorResponse(DialectOf(parser_.path()), error);
  keep_alive_ = false;
  head_only_ = false;
  BeginRequest();
  parser_.Reset();
  ticket_ = TicketOrError();
  QueueResponse(response);
}

void Connection::BeginRequest() {
  if (record_) return;
  const bool has_head = parser_.has_head();
  record_ = std::make_shared<RequestRecord>("http", has_head ? parser_.Header("X-Request-Id") : "");
  cors_headers_ = CorsHeaders(port_.options.cors_origins, has_head ? parser_.Header("Origin") : "");
  deadline_ = TransferDeadline(timeout_);
  if (has_head) ticket_ = AdmitHead(parser_, port_, address_, own_address_);
  if (ticket_.ok()) {
    record_->key_name = (*ticket_)->key_name();
    (*ticket_)->SetWaitingSince(deadline_.start());
  }
  // Other requests are answered at once, and a steady flow of them must not prolong a drain.
  if (has_head && parser_.is_post() && !restrictions_.during_drain)
    hold_ = port_.service.HoldDrain();
}

void Connection::EndRequest() {
  record_.reset();
  ticket_ = TicketOrError();
  hold_.reset();
}

std::string Connection::BeginReply(int status) {
  record_->http_status = status;
  // The client's next connection then goes to another replica.
  if (port_.service.draining()) keep_alive_ = false;
  // Anthropic's clients read the second name.
  return fmt::format("X-Request-Id: {0}\r\nRequest-Id: {0}\r\n{1}{2}", record_->id(), cors_headers_,
                     keep_alive_ ? "" : "Connection: close\r\n");
}

void Connection::QueueResponse(const HttpResponse& response) {
  wire_.Queue(ResponseHead(response, BeginReply(response.status)));
  record_->code = response.code;
  if (!head_only_) wire_.Queue(response.body);
  FinishReply();
  Write();
}

void Connection::QueueEvents(const std::string& events, bool last) {
  if (phase_ == Phase::kAnswering) wire_.Queue(EventStreamHead(chunked_, BeginReply(200)));
  phase_ = Phase::kStreaming;
  wire_.Queue(chunked_ ? EncodeChunk(events, last) : events);
  if (last) FinishReply();
  Write();
}

void Connection::FinishReply() {
  phase_ = Phase::kFinishing;
  deadline_ = TransferDeadline(timeout_);
  if (!keep_alive_) wire_.QueueEnd();
}

void Connection::ChargeUnsent() {
  if (!ticket_.ok() || phase_ == Phase::kReceiving) return;
  Ticket& ticket = **ticket_;
  ticket.ForceHold(Ticket::Use::kUnsent, wire_.held_bytes());
  wire_.held_bytes() > 0 ? ticket.SetWaitingSince(wire_.held_since()) : ticket.ClearWaiting();
}

void Connection::Write() {
  ChargeUnsent();
  if (writing_) return;
  const std::string_view unsent = wire_.Unsent();
  if (unsent.empty()) {
    OnAllWritten();
    return;
  }
  writing_ = true;
  socket_.async_write_some(boost::asio::buffer(unsent.data(), unsent.size()),
                           [self = shared_from_this()](const error_code& error, size_t size) {
                             self->writing_ = false;
                             error ? self->Close()
                                   : CloseOnException(*self, [&] { self->OnWritten(size); });
                           });
}

void Connection::OnWritten(size_t size) {
  wire_.Sent(size);
  if (phase_ == Phase::kFinishing) deadline_.Advance(size);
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
    deadline_ = TransferDeadline(timeout_);
    Parse();
  } else {
    phase_ = Phase::kLingering;
    deadline_ = TransferDeadline(kLingerTime);
    input_.clear();
    error_code ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
  }
  Read();
}

}  // namespace spillway
