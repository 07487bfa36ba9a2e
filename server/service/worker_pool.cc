#include "server/service/worker_pool.h"

#include <pthread.h>
#include <sys/resource.h>

#include <utility>

#include "server/service/contained.h"

namespace spillway {

WorkerPool::WorkerPool(const char* name, int threads, int niceness) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([this, niceness] {
      // On Linux this applies to the calling thread alone.
      if (niceness != 0) setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + niceness);
      while (const std::function<void()> task = Take()) Contained(task).IgnoreError();
    });
    pthread_setname_np(threads_.back().native_handle(), name);
  }
}

WorkerPool::~WorkerPool() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  posted_.notify_all();
}

void WorkerPool::Post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  tasks_.push_back(std::move(task));
  posted_.notify_one();  // under the lock: once the task has run, the pool may be destroyed
}

std::function<void()> WorkerPool::Take() {
  std::unique_lock lock(mutex_);
  posted_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
  if (tasks_.empty()) return nullptr;
  std::function<void()> task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

}  // namespace spillway
