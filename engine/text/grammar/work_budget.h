#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <stop_token>

#include "base/status.h"

namespace spillway {

// The processor time that the calling thread has had.
std::chrono::nanoseconds ThreadTime();

// What the server can spare for the request that a thread is working on. While it lives, that
// thread's WorkBudgets also draw on it, and fail once it has run out.
class WorkAllowance {
 public:
  // Hears by how much the memory in use has changed, and may refuse. It is also called with 0 now
  // and then, so that it can stop work that is no longer wanted.
  using Account = std::function<absl::Status(int64_t bytes)>;

  WorkAllowance(std::chrono::nanoseconds time, Account account);
  ~WorkAllowance();  // tells the account what the work has left allocated
  WorkAllowance(const WorkAllowance&) = delete;
  WorkAllowance& operator=(const WorkAllowance&) = delete;

  [[nodiscard]] bool out_of_time() const { return out_of_time_; }
  [[nodiscard]] const absl::Status& refusal() const { return refusal_; }

 private:
  friend class WorkBudget;

  [[nodiscard]] bool spent() const { return out_of_time_ || !refusal_.ok(); }
  void Report();

  const Account account_;
  std::chrono::nanoseconds time_left_;
  int64_t unreported_bytes_ = 0;
  bool out_of_time_ = false;
  absl::Status refusal_;
};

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

  // Runs a call into xgrammar or the tokenizer. What it throws becomes an InvalidArgument, or
  // Cancelled if it was stopped or the allowance ran out.
  // No destructor in `work` may allocate, as that of nlohmann::json does.
  absl::Status Call(const std::function<void()>& work);
  // For all other long work, to ask now and then.
  [[nodiscard]] absl::Status status() const;
  [[nodiscard]] int64_t bytes_left() const { return bytes_left_; }

  // For the allocator, and for memory that will be freed where no budget sees it.
  void Take(size_t bytes);
  void GiveBack(size_t bytes);

 private:
  enum class Spent : uint8_t { kNothing, kTime, kMemory, kStack, kPatience };

  void LookAtClock();

  const std::stop_token stop_;
  const std::chrono::nanoseconds time_;
  const std::chrono::nanoseconds processor_start_;
  // The processor's clock is slow to read, so this one says when it is worth it.
  std::chrono::steady_clock::time_point next_look_;
  const uintptr_t stack_top_;
  int64_t bytes_left_;
  uint32_t allocations_ = 0;
  Spent spent_ = Spent::kNothing;
  bool throws_ = false;
};

// For work that has no limits of its own, but answers to its thread's allowance. It returns a
// StatusOr, and must be fit for WorkBudget::Call.
template <typename Work>
auto Interruptible(const Work& work) -> decltype(work()) {
  decltype(work()) result;
  WorkBudget budget(std::chrono::nanoseconds::max(), INT64_MAX / 2, {});
  SPILLWAY_RETURN_IF_ERROR(budget.Call([&] { result = work(); }));
  return result;
}

}  // namespace spillway
