#include "server/http/http_server.h"

#include <pthread.h>
#include <sys/resource.h>

#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <thread>
#include <utility>
#include <vector>

#include "server/http/connection.h"
#include "server/service/listening_socket.h"

namespace spillway {
namespace {

constexpr std::chrono::milliseconds kSweepInterval(250);
constexpr std::chrono::seconds kStopGrace(1);
// A connection that has only just opened, or had a reply, is likely to bring a request.
constexpr std::chrono::seconds kIdleGrace(1);

// The usual soft limit, 1,024, is fewer than the streams that one server can carry.
void RaiseOpenFileLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

// Accepts connections and enforces their deadlines. One sweep over all of them is cheaper than a
// timer that each would reset with every token.
class HttpServer::Loop {
 public:
  Loop(Service& service, HttpOptions options, const ListeningSocket& listener)
      : service_(service),
        options_(std::move(options)),
        port_(listener.port),
        loopback_only_(listener.is_loopback) {
    acceptor_.assign(listener.is_ipv6 ? Tcp::v6() : Tcp::v4(), listener.descriptor);
    Sweep();
    thread_ = std::thread([this] { context_.run(); });
    pthread_setname_np(thread_.native_handle(), "http");
  }

  [[nodiscard]] int port() const { return port_; }
  [[nodiscard]] bool loopback_only() const { return loopback_only_; }

  void StopAdmitting() {
    boost::asio::post(context_, [this] { admitting_ = false; });
  }

  void Stop() {
    if (!thread_.joinable()) return;
    boost::asio::post(context_, [this] {
      acceptor_.close();
      stop_deadline_ = Connection::Clock::now() + kStopGrace;
      sweep_timer_.cancel();
    });
    thread_.join();
  }

 private:
  using Tcp = boost::asio::ip::tcp;
  using ErrorCode = boost::system::error_code;

  void Accept() {
    accepting_ = true;
    acceptor_.async_accept([this](const ErrorCode& error, Connection::Socket socket) {
      // After an error, such as having no descriptors left, the next sweep tries again.
      accepting_ = false;
      if (error || !acceptor_.is_open()) return;
      Admit(std::make_shared<Connection>(std::move(socket), service_, options_.idle_timeout,
                                         /*late=*/!admitting_));
      Accept();
    });
  }

  void Admit(const std::shared_ptr<Connection>& connection) {
    if (connections_.size() >= options_.max_connections) ForgetClosed();
    connection->Start();
    if (connections_.size() >= options_.max_connections) {
      connection->Refuse(ErrorResponse(absl::UnavailableError(fmt::format(
          "the limit of {} connections is reached; try again shortly", options_.max_connections))));
    }
    connections_.push_back(connection);
  }

  void ForgetClosed() {
    std::erase_if(connections_, [](const auto& connection) { return connection.expired(); });
  }

  void Sweep() {
    ForgetClosed();
    const Connection::Clock::time_point now = Connection::Clock::now();
    for (const std::weak_ptr<Connection>& entry : connections_) {
      const std::shared_ptr<Connection> connection = entry.lock();
      if (!connection) continue;
      connection->CloseIfOverdue(now);
      if (!admitting_) connection->CloseIfIdleSince(now - kIdleGrace);
      if (stop_deadline_) now > *stop_deadline_ ? connection->Close() : connection->Retire();
    }
    if (stop_deadline_ && connections_.empty()) return;
    if (!stop_deadline_ && !accepting_) Accept();
    sweep_timer_.expires_after(stop_deadline_ ? kSweepInterval / 10 : kSweepInterval);
    sweep_timer_.async_wait([this](const ErrorCode& /*error*/) { Sweep(); });
  }

  Service& service_;
  const HttpOptions options_;
  const int port_;
  const bool loopback_only_;
  boost::asio::io_context context_{1};
  boost::asio::basic_socket_acceptor<Tcp, Connection::Executor> acceptor_{context_};
  boost::asio::steady_timer sweep_timer_{context_};
  std::vector<std::weak_ptr<Connection>> connections_;
  bool accepting_ = false;
  bool admitting_ = true;
  std::optional<Connection::Clock::time_point> stop_deadline_;
  std::thread thread_;
};

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(Service& service,
                                                              const HttpOptions& options) {
  RaiseOpenFileLimit();
  SPILLWAY_ASSIGN_OR_RETURN(const ListeningSocket listener,
                            Listen(options.host, options.port, "--http-port"));
  return std::unique_ptr<HttpServer>(
      new HttpServer(std::make_unique<Loop>(service, options, listener)));
}

HttpServer::HttpServer(std::unique_ptr<Loop> loop) : loop_(std::move(loop)) {}

HttpServer::~HttpServer() { Stop(); }

int HttpServer::port() const { return loop_->port(); }

bool HttpServer::loopback_only() const { return loop_->loopback_only(); }

void HttpServer::StopAdmitting() { loop_->StopAdmitting(); }

void HttpServer::Stop() { loop_->Stop(); }

}  // namespace spillway
