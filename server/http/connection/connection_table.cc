#include "server/http/connection/connection_table.h"

namespace spillway {
namespace {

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

}  // namespace spillway
