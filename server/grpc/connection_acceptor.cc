#include "server/grpc/connection_acceptor.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "server/service/catch_exceptions.h"

namespace spillway {
namespace {

constexpr std::chrono::milliseconds kAcceptPause(50);

ino_t SocketInode(int descriptor) {
  struct stat info{};
  return fstat(descriptor, &info) == 0 && S_ISSOCK(info.st_mode) ? info.st_ino : 0;
}

}  // namespace

ConnectionAcceptor::ConnectionAcceptor(int listener, size_t limit,
                                       std::function<void(int)> on_accept)
    : listener_(listener),
      limit_(limit),
      on_accept_(std::move(on_accept)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

ConnectionAcceptor::~ConnectionAcceptor() {
  thread_.request_stop();
  shutdown(listener_, SHUT_RDWR);  // ends the wait in accept4
  thread_.join();
  close(listener_);
}

void ConnectionAcceptor::Run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    const int connection = accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (connection < 0) {
      const bool transient = errno == EINTR || errno == ECONNABORTED || stop.stop_requested();
      if (!transient) std::this_thread::sleep_for(kAcceptPause);  // out of descriptors or memory
      continue;
    }
    const auto track = [&] { connections_[connection] = SocketInode(connection); };
    if (!HasRoom() || !CatchExceptions(track).ok()) {
      close(connection);
      continue;
    }
    const int on = 1;
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    on_accept_(connection);
  }
}

bool ConnectionAcceptor::HasRoom() {
  const auto now = std::chrono::steady_clock::now();
  if (connections_.size() >= limit_ && now >= next_count_) {
    std::erase_if(connections_,
                  [](const auto& entry) { return SocketInode(entry.first) != entry.second; });
    // A flood of connections at the limit must not cause a recount for each one.
    if (connections_.size() >= limit_) next_count_ = now + kAcceptPause;
  }
  return connections_.size() < limit_;
}

}  // namespace spillway
