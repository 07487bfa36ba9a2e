#include "engine/experts/disk/record_readers.h"

#include <condition_variable>
#include <mutex>
#include <system_error>

#include "base/progress.h"

namespace spillway {
namespace {

// This many threads keep an NVMe drive busy while some of them verify checksums.
constexpr int kReaderThreads = 8;

absl::Status StuckDiskError() {
  return absl::DeadlineExceededError(
      "a read of the experts' file is stuck; check the disk, or choose another --expert-folder");
}

}  // namespace

struct RecordReaders::Shared {
  ReadRecord read;
  std::mutex mutex;
  std::condition_variable posted;
  std::condition_variable finished;
  std::span<const Request> waiting;
  int running = 0;
  std::chrono::steady_clock::time_point last_progress;
  absl::Status error;
  bool stopping = false;

  [[nodiscard]] bool idle() const { return waiting.empty() && running == 0; }
};

absl::StatusOr<std::unique_ptr<RecordReaders>> RecordReaders::Start(
    ReadRecord read, std::chrono::milliseconds timeout) try {
  std::unique_ptr<RecordReaders> readers(new RecordReaders);
  readers->shared_ = std::make_shared<Shared>();
  readers->shared_->read = std::move(read);
  readers->timeout_ = timeout;
  for (int index = 0; index < kReaderThreads; ++index) {
    readers->threads_.emplace_back(Work, readers->shared_);
  }
  return readers;
} catch (const std::system_error& error) {
  return absl::ResourceExhaustedError(fmt::format(
      "cannot start threads to read experts: {}; raise the limit on processes", error.what()));
}

RecordReaders::~RecordReaders() {
  std::unique_lock lock(shared_->mutex);
  shared_->stopping = true;
  const bool stuck = !shared_->idle();
  lock.unlock();
  shared_->posted.notify_all();
  for (std::thread& thread : threads_) stuck ? thread.detach() : thread.join();
}

absl::Status RecordReaders::Read(std::span<const Request> requests) {
  Shared& shared = *shared_;
  std::unique_lock lock(shared.mutex);
  SPILLWAY_CHECK(shared.idle());
  shared.waiting = requests;
  shared.error = absl::OkStatus();
  shared.last_progress = std::chrono::steady_clock::now();
  for (size_t index = 0; index < std::min(requests.size(), threads_.size()); ++index) {
    shared.posted.notify_one();
  }
  while (!shared.idle()) {
    const auto deadline = shared.last_progress + timeout_;
    if (std::chrono::steady_clock::now() >= deadline) {
      shared.waiting = {};
      return StuckDiskError();
    }
    shared.finished.wait_until(lock, deadline);
  }
  return shared.error;
}

absl::Status RecordReaders::CheckIdle() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->idle() ? absl::OkStatus() : StuckDiskError();
}

void RecordReaders::Work(const std::shared_ptr<Shared>& shared) {
  std::unique_lock lock(shared->mutex);
  while (true) {
    shared->posted.wait(lock, [&] { return shared->stopping || !shared->waiting.empty(); });
    if (shared->stopping) return;
    const Request request = shared->waiting.front();
    shared->waiting = shared->waiting.subspan(1);
    ++shared->running;
    lock.unlock();
    const absl::Status status = shared->read(request.record, request.target);
    NoteProgress();
    lock.lock();
    --shared->running;
    shared->last_progress = std::chrono::steady_clock::now();
    shared->error.Update(status);
    if (!status.ok()) shared->waiting = {};
    if (shared->idle()) shared->finished.notify_one();
  }
}

}  // namespace spillway
