#include "base/parallel_for.h"

#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace spillway {

absl::Status ParallelFor(size_t count, int threads,
                         absl::FunctionRef<absl::Status(size_t index, int thread)> body) {
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  size_t failed_index = count;
  absl::Status error;
  std::exception_ptr exception;

  const auto fail = [&](size_t index, absl::Status status, std::exception_ptr thrown) {
    next = count;
    const std::scoped_lock lock(mutex);
    if (index > failed_index) return;
    failed_index = index;
    error = std::move(status);
    exception = std::move(thrown);
  };
  const auto work = [&](int thread) {
    for (size_t index = next++; index < count; index = next++) {
      try {
        if (absl::Status status = body(index, thread); !status.ok()) fail(index, status, nullptr);
      } catch (...) {
        fail(index, absl::OkStatus(), std::current_exception());
      }
    }
  };
  {
    std::vector<std::jthread> workers;
    for (int thread = 1; thread < threads && std::cmp_less(thread, count); ++thread) {
      try {
        workers.emplace_back(work, thread);
      } catch (const std::system_error&) {
        break;  // The system allows no more threads, so those that run do all the work.
      }
    }
    work(0);
  }
  if (exception) std::rethrow_exception(exception);
  return error;
}

}  // namespace spillway
