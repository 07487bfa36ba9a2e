#include "server/http/connection/connection.h"

#include <netinet/tcp.h>
#include <poll.h>

#include <algorithm>
#include <boost/asio/post.hpp>
#include <utility>

#include "absl/strings/strip.h"
#include "server/http/connection/reply_framing.h"
#include "server/http/cors.h"
#include "server/http/routes.h"
#include "server/service/catch_exceptions.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

using boost::system::error_code;

// How much of later requests is buffered while one is being answered.
constexpr size_t kMaxPipelinedBytes = 64 << 10;
// Left alone, the kernel takes megabytes for a slow reader, and then reports no progress until a
// third of them have gone, which looks like a stall.
constexpr int kMaxUnsentBytes = 64 << 10;
// A client that is reading takes the error of its evicted request in less.
constexpr std::chrono::milliseconds kLastWordsTime(250);
constexpr std::chrono::seconds kDrainTime(10);
constexpr std::chrono::milliseconds kSurplusTimeout(5000);

// Part of a reply may have been queued, so no error can follow it.
template <typename Work>
void CloseOnException(Connection& connection, const Work& work) {
  if (!CatchExceptions(work).ok()) connection.Close();
}

// A socket for both families shows an IPv4 address inside an IPv6 one.
std::string AddressText(const boost::asio::ip::tcp::endpoint& endpoint) {
  return std::string(absl::StripPrefix(endpoint.address().to_string(), "::ffff:"));
}

}  // namespace

Connection::Connection(Socket socket, const HttpPort& port, Standing standing)
    : work_(socket.get_executor()),
      socket_(std::move(socket)),
      port_(port),
      standing_(standing),
      timeout_(standing.surplus ? std::min(port.options.idle_timeout, kSurplusTimeout)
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

void Connection::Retire() {
  keep_alive_ = false;
  if (phase_ == Phase::kReceiving || phase_ == Phase::kDraining) Close();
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
  if (phase_ == Phase::kAnswering || phase_ == Phase::kStreaming || !pace_.Overdue(now)) return;
  if (phase_ != Phase::kReceiving || !parser_.has_begun()) {
    Close();
    return;
  }
  CloseOnException(*this, [this] {
    Refuse(ErrorResponse(absl::DeadlineExceededError(fmt::format(
        "the request paused for {:g} s, or came at under {} KiB/s; send it faster",
        std::chrono::duration<double>(timeout_).count(), Pace::kLeastBytesPerSecond >> 10))));
  });
}

void Connection::CloseIfLeftUnread() {
  if (reading_ || phase_ == Phase::kClosed) return;
  pollfd peer{.fd = socket_.native_handle(), .events = POLLRDHUP, .revents = 0};
  if (poll(&peer, 1, /*timeout=*/0) > 0) Close();
}

void Connection::CloseIfIdleSince(Clock::time_point time) {
  if (phase_ == Phase::kReceiving && !parser_.has_begun() && pace_.start() < time) Close();
}

void Connection::CloseIfEvicted() {
  if (!ticket_.ok() || !(*ticket_)->evicted()) return;
  if (phase_ == Phase::kReceiving) {
    CloseOnException(*this, [this] { Refuse(ErrorResponse((*ticket_)->status())); });
  } else if (wire_.held_bytes() > 0 && Clock::now() - wire_.held_since() > kLastWordsTime) {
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
  const WireBuffer::Received received = phase_ == Phase::kDraining
                                            ? WireBuffer::Received::kFine
                                            : wire_.Receive({read_buffer_.data(), size}, input_);
  // The write starts at once, so even a closing connection tells why its handshake failed.
  if (wire_.held_bytes() > 0) Write();
  if (received == WireBuffer::Received::kOver) {
    Close();
  } else if (received == WireBuffer::Received::kNotTls) {
    Refuse(ErrorResponse(
        WithErrorCode(InvalidArgument("this port speaks TLS; use https://"), "tls_required")));
  } else if (phase_ == Phase::kReceiving) {
    Parse();
  }
  Read();
}

void Connection::Parse() {
  const size_t body_before = parser_.body_bytes();
  if (const std::optional<HttpResponse> refusal = parser_.Consume(input_)) {
    Refuse(*refusal);
    return;
  }
  if (!parser_.has_head()) return;
  BeginRequest();
  pace_.Advance(parser_.body_bytes() - body_before);
  const absl::Status admission = AdmitArriving(parser_, port_, standing_.surplus, ticket_);
  if (!admission.ok()) {
    Refuse(ErrorResponse(admission));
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
  keep_alive_ = parser_.keep_alive() && !standing_.surplus;
  chunked_ = parser_.accepts_chunks();
  const bool from_allowed_page = AllowsOrigin(port_.options.cors_origins, parser_.Header("Origin"));
  std::string wanted_headers = parser_.Header("Access-Control-Request-Headers");
  HttpRequest request = parser_.Take();
  request.ticket = ticket_;
  if (ticket_.ok()) (*ticket_)->ClearWaiting();
  request.late = standing_.late;
  if (from_allowed_page && request.method == "OPTIONS")
    request.preflight = std::move(wanted_headers);
  head_only_ = request.method == "HEAD";
  if (head_only_) request.method = "GET";
  generation_ = Route(port_.service, std::move(request), shared_from_this(), record_);
  if (generation_) generation_->Next();
}

void Connection::Refuse(const HttpResponse& response) {
  keep_alive_ = false;
  head_only_ = false;
  BeginRequest();
  parser_.Reset();
  ticket_ = TicketOrRefusal();
  QueueResponse(response);
}

void Connection::BeginRequest() {
  if (record_) return;
  const bool has_head = parser_.has_head();
  record_ = std::make_shared<RequestRecord>("http", has_head ? parser_.Header("X-Request-Id") : "");
  cors_headers_ = CorsHeaders(port_.options.cors_origins, has_head ? parser_.Header("Origin") : "");
  pace_ = Pace(timeout_);
  if (has_head) ticket_ = AdmitHead(parser_, port_, address_, own_address_);
  if (ticket_.ok()) {
    record_->key_name = (*ticket_)->key_name();
    (*ticket_)->SetWaitingSince(pace_.start());
  }
  // The others are answered on the spot, and a stream of them must not prolong a drain.
  if (has_head && parser_.is_post() && !standing_.late) hold_ = port_.service.HoldDrain();
}

void Connection::EndRequest() {
  record_.reset();
  ticket_ = TicketOrRefusal();
  hold_.reset();
}

std::string Connection::BeginReply(int status) {
  record_->http_status = status;
  // The client's next connection then goes to another replica.
  if (port_.service.draining()) keep_alive_ = false;
  return fmt::format("X-Request-Id: {}\r\n{}{}", record_->id(), cors_headers_,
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
  wire_.Queue(chunked_ ? InChunks(events, last) : events);
  if (last) FinishReply();
  Write();
}

void Connection::FinishReply() {
  phase_ = Phase::kFinishing;
  pace_ = Pace(timeout_);
  if (!keep_alive_) wire_.QueueEnd();
}

void Connection::NoteUnsent() {
  if (!ticket_.ok() || phase_ == Phase::kReceiving) return;
  Ticket& ticket = **ticket_;
  ticket.ForceHold(Ticket::Use::kUnsent, wire_.held_bytes());
  wire_.held_bytes() > 0 ? ticket.SetWaitingSince(wire_.held_since()) : ticket.ClearWaiting();
}

void Connection::Write() {
  NoteUnsent();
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
  if (phase_ == Phase::kFinishing) pace_.Advance(size);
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
    pace_ = Pace(timeout_);
    Parse();
  } else {
    phase_ = Phase::kDraining;
    pace_ = Pace(kDrainTime);
    input_.clear();
    error_code ignored;
    socket_.shutdown(Socket::shutdown_send, ignored);
  }
  Read();
}

}  // namespace spillway
