#include "server/http/http_server.h"

#include <pthread.h>
#include <sys/resource.h>

#include <algorithm>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <thread>
#include <utility>

#include "server/http/connection/connection.h"
#include "server/service/catch_exceptions.h"

namespace spillway {
namespace {

constexpr std::chrono::milliseconds kSweepInterval(250);
constexpr std::chrono::seconds kStopGrace(1);
// A connection that has only just opened, or had a reply, is likely to bring a request.
constexpr std::chrono::seconds kIdleGrace(1);

// Connections over the limit stay open just long enough for a probe or a refusal.
constexpr size_t kMaxOverLimit = 256;

// The usual soft limit, 1,024, is fewer than the streams that one server can carry. Returns how
// many connections fit beside those over the limit and the rest of the process.
size_t RaiseOpenFileLimit() {
  constexpr rlim_t kOtherFiles = kMaxOverLimit + 128;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return SIZE_MAX;
  const rlimit raised{.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
  const rlim_t files = setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
  return files - std::min(kOtherFiles, files / 2);
}

}  // namespace

// A port's connections, for the I/O thread. It does not keep them alive.
class ConnectionTable {
 public:
  bool HasRoom(size_t max_connections) {
    if (admitted_.size() >= max_connections) EraseExpired(admitted_);
    return admitted_.size() < max_connections;
  }

  // A new connection over the limit may displace the oldest such one, so that silent clients cannot
  // keep a probe out.
  void Add(const std::shared_ptr<Connection>& connection, bool over_limit) {
    (over_limit ? over_limit_ : admitted_).push_back(connection);
    if (over_limit_.size() > kMaxOverLimit) EraseExpired(over_limit_);
    if (over_limit_.size() <= kMaxOverLimit) return;
    if (const std::shared_ptr<Connection> oldest = over_limit_.front().lock()) oldest->Close();
    over_limit_.erase(over_limit_.begin());
  }

  std::vector<std::shared_ptr<Connection>> All() {
    std::vector<std::shared_ptr<Connection>> all;
    for (List* list : {&admitted_, &over_limit_}) {
      EraseExpired(*list);
      for (const std::weak_ptr<Connection>& entry : *list) {
        if (auto connection = entry.lock()) all.push_back(std::move(connection));
      }
    }
    return all;
  }

 private:
  using List = std::vector<std::weak_ptr<Connection>>;

  static void EraseExpired(List& list) {
    std::erase_if(list, [](const auto& connection) { return connection.expired(); });
  }

  List admitted_;
  List over_limit_;
};

// Accepts connections and enforces their deadlines. One sweep over all of them is cheaper than a
// timer that each would reset with every token.
class HttpServer::Loop {
 public:
  Loop(Service& service, const HttpOptions& options, TlsContext tls, ListeningSocket listener)
      : port_{service, options, std::move(tls)}, listener_(std::move(listener)) {
    acceptor_.assign(listener_.is_ipv6 ? Tcp::v6() : Tcp::v4(), listener_.descriptor);
    Sweep();
    thread_ = std::thread([this] { context_.run(); });
    pthread_setname_np(thread_.native_handle(), "http");
  }

  [[nodiscard]] const ListeningSocket& listener() const { return listener_; }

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
      CatchExceptions([&] { Admit(std::move(socket)); }).IgnoreError();
      Accept();
    });
  }

  void Admit(Connection::Socket socket) {
    const Connection::Restrictions restrictions{
        .during_drain = !admitting_,
        .over_limit = !connections_.HasRoom(port_.options.max_connections)};
    const auto connection = std::make_shared<Connection>(std::move(socket), port_, restrictions);
    connections_.Add(connection, restrictions.over_limit);
    connection->Start();
  }

  void Sweep() {
    const Connection::Clock::time_point now = Connection::Clock::now();
    const std::vector<std::shared_ptr<Connection>> open = connections_.All();
    for (const std::shared_ptr<Connection>& connection : open) {
      connection->CloseIfClientGone();
      connection->CloseIfEvicted();
      connection->CloseIfOverdue(now);
      if (!admitting_) connection->CloseIfIdleSince(now - kIdleGrace);
      if (stop_deadline_)
        now > *stop_deadline_ ? connection->Close() : connection->CloseAfterReply();
    }
    if (stop_deadline_ && open.empty()) return;
    if (!stop_deadline_ && !accepting_) Accept();
    sweep_timer_.expires_after(stop_deadline_ ? kSweepInterval / 10 : kSweepInterval);
    sweep_timer_.async_wait([this](const ErrorCode& /*error*/) { Sweep(); });
  }

  const HttpPort port_;
  const ListeningSocket listener_;
  boost::asio::io_context context_{1};
  boost::asio::basic_socket_acceptor<Tcp, Connection::Executor> acceptor_{context_};
  boost::asio::steady_timer sweep_timer_{context_};
  ConnectionTable connections_;
  bool accepting_ = false;
  bool admitting_ = true;
  std::optional<Connection::Clock::time_point> stop_deadline_;
  std::thread thread_;
};

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(Service& service,
                                                              HttpOptions options) {
  options.max_connections = std::min(options.max_connections, RaiseOpenFileLimit());
  TlsContext tls;
  if (options.tls) {
    SPILLWAY_ASSIGN_OR_RETURN(tls, MakeTlsContext(*options.tls));
  }
  SPILLWAY_ASSIGN_OR_RETURN(const ListeningSocket listener,
                            Listen(options.host, options.port, "--http-port"));
  return std::unique_ptr<HttpServer>(
      new HttpServer(std::make_unique<Loop>(service, options, std::move(tls), listener)));
}

HttpServer::HttpServer(std::unique_ptr<Loop> loop) : loop_(std::move(loop)) {}

HttpServer::~HttpServer() { Stop(); }

int HttpServer::port() const { return loop_->listener().port; }

bool HttpServer::loopback_only() const { return loop_->listener().is_loopback; }

void HttpServer::StopAdmitting() { loop_->StopAdmitting(); }

void HttpServer::Stop() { loop_->Stop(); }

}  // namespace spillway
