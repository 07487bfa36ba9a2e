#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <utility>

#include "server/service/workers.h"

namespace spillway {

// Queues one request's mask tasks, and runs only a few at a time. However many choices the request
// has and however slow its grammar is, it leaves threads for other requests. Any thread may use it.
class MaskQueue : public std::enable_shared_from_this<MaskQueue> {
 public:
  // The workers must last until Close.
  MaskQueue(Workers& workers, std::shared_ptr<const Ticket> ticket)
      : workers_(workers), ticket_(std::move(ticket)) {}

  // The task must not throw.
  void Post(std::function<void()> task);
  // Drops the tasks that wait and all later ones, and asks those that run to stop.
  void Close();
  [[nodiscard]] std::stop_token closed() const { return closing_.get_token(); }

 private:
  void PostRunLocked();
  void RunOne();

  Workers& workers_;
  const std::shared_ptr<const Ticket> ticket_;
  std::stop_source closing_;
  std::mutex mutex_;
  std::deque<std::function<void()>> tasks_;
  int runs_ = 0;                      // posted to the workers and not yet finished
  TaskCost cost_ = TaskCost::kLight;  // of the last task, which the next is likely to match
};

}  // namespace spillway
