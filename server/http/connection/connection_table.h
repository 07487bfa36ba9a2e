#pragma once

#include <memory>
#include <vector>

#include "server/http/connection/connection.h"

namespace spillway {

// A port's connections, and the limits that hold over all of them. It does not keep them alive, and
// belongs to the I/O thread.
class ConnectionTable {
 public:
  // Connections beyond the limit, which stay just long enough for a probe or a refusal.
  static constexpr size_t kMaxSurplus = 256;

  bool HasRoom(size_t max_connections);
  // A surplus one may displace the oldest of those, so that silent ones cannot keep a probe out.
  void Add(const std::shared_ptr<Connection>& connection, bool surplus);
  std::vector<std::shared_ptr<Connection>> All();

 private:
  using List = std::vector<std::weak_ptr<Connection>>;

  List admitted_;
  List surplus_;
};

}  // namespace spillway
