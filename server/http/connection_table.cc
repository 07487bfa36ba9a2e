#include "server/http/connection_table.h"

#include <algorithm>

namespace spillway {
namespace {

// Even a fast reader needs a moment for a large reply.
constexpr std::chrono::seconds kReaderGrace(1);
// The number of connections bounds these, and closing one would free next to nothing.
constexpr size_t kSmallReplyBytes = 64 << 10;

void ForgetGone(std::vector<std::weak_ptr<Connection>>& list) {
  std::erase_if(list, [](const auto& connection) { return connection.expired(); });
}

}  // namespace

bool ConnectionTable::HasRoom(size_t max_connections) {
  if (admitted_.size() >= max_connections) ForgetGone(admitted_);
  return admitted_.size() < max_connections;
}

void ConnectionTable::Add(const std::shared_ptr<Connection>& connection, bool surplus) {
  (surplus ? surplus_ : admitted_).push_back(connection);
  if (surplus_.size() > kMaxSurplus) ForgetGone(surplus_);
  if (surplus_.size() <= kMaxSurplus) return;
  if (const std::shared_ptr<Connection> oldest = surplus_.front().lock()) oldest->Close();
  surplus_.erase(surplus_.begin());
}

std::vector<std::shared_ptr<Connection>> ConnectionTable::All() {
  std::vector<std::shared_ptr<Connection>> all;
  for (List* list : {&admitted_, &surplus_}) {
    ForgetGone(*list);
    for (const std::weak_ptr<Connection>& entry : *list) {
      if (std::shared_ptr<Connection> connection = entry.lock())
        all.push_back(std::move(connection));
    }
  }
  return all;
}

void ConnectionTable::DropSlowReaders(size_t max_bytes, Connection::Clock::time_point now) {
  std::vector<std::shared_ptr<Connection>> holders = All();
  std::erase_if(holders,
                [](const auto& holder) { return holder->unsent_bytes() <= kSmallReplyBytes; });
  size_t total = 0;
  for (const auto& holder : holders) total += holder->unsent_bytes();
  if (total <= max_bytes) return;
  std::ranges::sort(holders, {}, [](const auto& holder) { return holder->unsent_since(); });
  for (const auto& holder : holders) {
    if (total <= max_bytes || now - holder->unsent_since() < kReaderGrace) break;
    total -= holder->unsent_bytes();
    holder->Close();
  }
}

}  // namespace spillway
