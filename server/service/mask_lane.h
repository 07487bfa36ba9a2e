#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>

#include "server/service/worker_pool.h"

namespace spillway {

// One request's share of the pool that makes masks. However many choices it has and however slow
// its grammar is, it leaves threads for the others. All calls are safe on any thread.
class MaskLane : public std::enable_shared_from_this<MaskLane> {
 public:
  // The pool must last until Close.
  explicit MaskLane(WorkerPool& pool) : pool_(pool) {}

  // The task must not throw.
  void Post(std::function<void()> task);
  // Drops the tasks that wait and all later ones, and asks those that run to stop.
  void Close();
  [[nodiscard]] std::stop_token closed() const { return closing_.get_token(); }

 private:
  void TakeTurn();

  WorkerPool& pool_;
  std::stop_source closing_;
  std::mutex mutex_;
  std::deque<std::function<void()>> tasks_;
  int turns_ = 0;  // running, or waiting in the pool
};

}  // namespace spillway
