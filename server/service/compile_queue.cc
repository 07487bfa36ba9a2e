#include "server/service/compile_queue.h"

#include <utility>

namespace spillway {
namespace {

constexpr int kCompileNiceness = 10;  // the engine's threads come first
constexpr size_t kMaxBytesAwaitingCompile = size_t{256} << 20;

}  // namespace

CompileQueue::CompileQueue(size_t max_waiting)
    : max_waiting_(max_waiting), pool_("grammars", kThreads, kCompileNiceness) {}

absl::Status CompileQueue::Add(Job job) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(waiting_, [](const Job& other) { return other.abandoned.stop_requested(); });
  size_t bytes = job.bytes;
  for (const Job& other : waiting_) bytes += other.bytes;
  if (waiting_.size() >= max_waiting_ || (!waiting_.empty() && bytes > kMaxBytesAwaitingCompile)) {
    return absl::ResourceExhaustedError(
        "too many requests wait for their grammars to be compiled; try again shortly");
  }
  waiting_.push_back(std::move(job));
  for (; turns_ < waiting_.size(); ++turns_) pool_.Post([this] { RunNext(); });
  return absl::OkStatus();
}

void CompileQueue::RunNext() {
  std::unique_lock lock(mutex_);
  --turns_;
  if (waiting_.empty()) return;
  const Job job = std::move(waiting_.front());
  waiting_.pop_front();
  lock.unlock();
  if (!job.abandoned.stop_requested()) job.run();
}

}  // namespace spillway
