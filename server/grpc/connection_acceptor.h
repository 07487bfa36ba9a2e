#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <stop_token>
#include <thread>
#include <unordered_map>

namespace spillway {

// Accepts connections up to a limit, which gRPC before 1.59 cannot do itself. One beyond the limit
// is closed at once. The destructor closes the port, but no connection.
class ConnectionAcceptor {
 public:
  // Takes ownership of `listener`. `on_accept` takes ownership of each connection's descriptor.
  ConnectionAcceptor(int listener, size_t limit, std::function<void(int)> on_accept);
  ConnectionAcceptor(const ConnectionAcceptor&) = delete;
  ConnectionAcceptor& operator=(const ConnectionAcceptor&) = delete;
  ~ConnectionAcceptor();

 private:
  void Run(const std::stop_token& stop);
  bool HasRoom();

  const int listener_;
  const size_t limit_;
  const std::function<void(int)> on_accept_;
  // gRPC does not report a closed connection. Its descriptor then no longer has this inode.
  std::unordered_map<int, ino_t> connections_;
  std::chrono::steady_clock::time_point next_count_;
  std::jthread thread_;
};

}  // namespace spillway
