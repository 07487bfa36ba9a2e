#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "base/status.h"
#include "engine/experts/expert_layout.h"

namespace spillway {

// This is called on many threads at once. A stuck call outlives its caller, so the function must
// own all that it touches, the target included.
using ReadRecord = std::function<absl::Status(RecordId record, std::byte* target)>;

// Reads records in parallel on its own threads, so that the calling thread can give up on a stuck
// disk. The destructor does not wait for a stuck read.
class RecordReaders {
 public:
  struct Request {
    RecordId record;
    std::byte* target;
  };

  static absl::StatusOr<std::unique_ptr<RecordReaders>> Start(ReadRecord read,
                                                              std::chrono::milliseconds timeout);
  ~RecordReaders();

  // Fails if a read does, or if none ends within the timeout.
  absl::Status Read(std::span<const Request> requests);
  // Fails while a read that timed out may still write to its target. Read must not be called then.
  [[nodiscard]] absl::Status CheckIdle() const;

 private:
  struct Shared;

  RecordReaders() = default;
  static void Work(const std::shared_ptr<Shared>& shared);

  std::shared_ptr<Shared> shared_;
  std::chrono::milliseconds timeout_{};
  std::vector<std::thread> threads_;
};

}  // namespace spillway
