#include "server/grpc/connection_gate.h"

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

constexpr std::chrono::milliseconds kGatePause(50);

ino_t SocketInode(int descriptor) {
  struct stat facts{};
  return fstat(descriptor, &facts) == 0 && S_ISSOCK(facts.st_mode) ? facts.st_ino : 0;
}

}  // namespace

ConnectionGate::ConnectionGate(int listener, size_t limit, std::function<void(int)> hand_over)
    : listener_(listener),
      limit_(limit),
      hand_over_(std::move(hand_over)),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

ConnectionGate::~ConnectionGate() {
  thread_.request_stop();
  shutdown(listener_, SHUT_RDWR);  // ends the wait in accept4
  thread_.join();
  close(listener_);
}

void ConnectionGate::Run(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    const int connection = accept4(listener_, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (connection < 0) {
      const bool passing = errno == EINTR || errno == ECONNABORTED || stop.stop_requested();
      if (!passing) std::this_thread::sleep_for(kGatePause);  // out of descriptors or memory
      continue;
    }
    const auto count = [&] { connections_[connection] = SocketInode(connection); };
    if (!HasRoom() || !CatchExceptions(count).ok()) {
      close(connection);
      continue;
    }
    const int on = 1;
    setsockopt(connection, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    hand_over_(connection);
  }
}

bool ConnectionGate::HasRoom() {
  const auto now = std::chrono::steady_clock::now();
  if (connections_.size() >= limit_ && now >= next_count_) {
    std::erase_if(connections_,
                  [](const auto& entry) { return SocketInode(entry.first) != entry.second; });
    // A flood at a full gate must not have it count again for each connection.
    if (connections_.size() >= limit_) next_count_ = now + kGatePause;
  }
  return connections_.size() < limit_;
}

}  // namespace spillway
