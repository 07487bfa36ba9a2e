#include "server/service/telemetry/load_status.h"

#include <mutex>
#include <utility>

namespace spillway {
namespace {

std::mutex load_status_mutex;
LoadStatus load_status;

}  // namespace

void SetLoadStatus(LoadStatus status) {
  const std::scoped_lock lock(load_status_mutex);
  load_status = std::move(status);
}

LoadStatus CurrentLoadStatus() {
  const std::scoped_lock lock(load_status_mutex);
  return load_status;
}

}  // namespace spillway
