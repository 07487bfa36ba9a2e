#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <stop_token>

#include "kernels/api/status.h"

namespace spillway {

// Bounds the processor time, memory and stack that its thread spends while it lives.
//
// A few bytes of grammar can cost xgrammar hours or gigabytes, and it has no way to be stopped.
// But it allocates as it goes. So the linker sends `operator new` here, where it is counted, and
// where inside Call it throws once the budget is spent.
class WorkBudget {
 public:
  WorkBudget(std::chrono::nanoseconds time, int64_t bytes, std::stop_token stop);
  ~WorkBudget();
  WorkBudget(const WorkBudget&) = delete;
  WorkBudget& operator=(const WorkBudget&) = delete;

  // Runs a call into xgrammar, and turns whatever it throws into an InvalidArgument or Cancelled.
  // No destructor in `work` may allocate, as that of nlohmann::json does.
  absl::Status Call(const std::function<void()>& work);
  // For all other long work, to ask now and then.
  [[nodiscard]] absl::Status status() const;
  [[nodiscard]] int64_t bytes_left() const { return bytes_left_; }

  // For the allocator.
  void Take(size_t bytes);
  void GiveBack(size_t bytes) { bytes_left_ += static_cast<int64_t>(bytes); }

 private:
  enum class Spent : uint8_t { kNothing, kTime, kMemory, kStack, kPatience };

  void LookAtClock();

  const std::stop_token stop_;
  const std::chrono::nanoseconds time_;
  const std::chrono::nanoseconds processor_deadline_;
  // Comes no later than the other, and is much cheaper to read.
  std::chrono::steady_clock::time_point next_look_;
  const uintptr_t stack_top_;
  const int64_t bytes_;
  int64_t bytes_left_;
  int64_t fewest_bytes_left_;
  uint32_t allocations_ = 0;
  Spent spent_ = Spent::kNothing;
  bool throws_ = false;
};

}  // namespace spillway
