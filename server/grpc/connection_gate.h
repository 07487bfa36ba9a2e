#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <stop_token>
#include <thread>
#include <unordered_map>

namespace spillway {

// Accepts connections up to a limit, which gRPC before 1.59 cannot do itself. One beyond the limit
// is closed at once. Destroying the gate closes the port, but no connection.
class ConnectionGate {
 public:
  // Owns `listener`. `hand_over` gets each connection's descriptor, and sees to it that it is
  // closed.
  ConnectionGate(int listener, size_t limit, std::function<void(int)> hand_over);
  ConnectionGate(const ConnectionGate&) = delete;
  ConnectionGate& operator=(const ConnectionGate&) = delete;
  ~ConnectionGate();

 private:
  void Run(const std::stop_token& stop);
  bool HasRoom();

  const int listener_;
  const size_t limit_;
  const std::function<void(int)> hand_over_;
  // Nothing tells of a close. It shows in that the descriptor no longer has this inode.
  std::unordered_map<int, ino_t> connections_;
  std::chrono::steady_clock::time_point next_count_;
  std::jthread thread_;
};

}  // namespace spillway
