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

// Runs on many threads at once. A stuck call outlives its caller, so the function must own all that
// it touches, the target included.
using ReadRecord = std::function<absl::Status(RecordId record, std::byte* target)>;

// Reads records side by side on its own threads, so that the one thread that uses it can give up on
// a stuck disk. Destruction does not wait for a stuck read.
class RecordReaders {
 public:
  struct Request {
    RecordId record;
    std::byte* target;
  };

  static absl::StatusOr<std::unique_ptr<RecordReaders>> Start(ReadRecord read,
                                                              std::chrono::milliseconds patience);
  ~RecordReaders();

  // Fails if a read does, or if none ends within the patience.
  absl::Status Read(std::span<const Request> requests);
  // Fails while a read that was given up on may yet write to its target. Read may not be called.
  [[nodiscard]] absl::Status CheckIdle() const;

 private:
  struct Shared;

  RecordReaders() = default;
  static void Work(const std::shared_ptr<Shared>& shared);

  std::shared_ptr<Shared> shared_;
  std::chrono::milliseconds patience_{};
  std::vector<std::thread> threads_;
};

}  // namespace spillway
