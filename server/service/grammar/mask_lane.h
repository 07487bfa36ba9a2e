#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <stop_token>
#include <utility>

#include "server/service/workers/workers.h"

namespace spillway {

// One request's share of the threads that make masks. However many choices it has and however slow
// its grammar is, it leaves threads for the others. All calls are safe on any thread.
class MaskLane : public std::enable_shared_from_this<MaskLane> {
 public:
  // The workers must last until Close.
  MaskLane(Workers& workers, std::shared_ptr<const Ticket> ticket)
      : workers_(workers), ticket_(std::move(ticket)) {}

  // The task must not throw.
  void Post(std::function<void()> task);
  // Drops the tasks that wait and all later ones, and asks those that run to stop.
  void Close();
  [[nodiscard]] std::stop_token closed() const { return closing_.get_token(); }

 private:
  void AskForTurnLocked();
  void TakeTurn();

  Workers& workers_;
  const std::shared_ptr<const Ticket> ticket_;
  std::stop_source closing_;
  std::mutex mutex_;
  std::deque<std::function<void()>> tasks_;
  int turns_ = 0;                   // running, or waiting for a thread
  Effort effort_ = Effort::kLight;  // of the last task, which the next is likely to match
};

}  // namespace spillway
