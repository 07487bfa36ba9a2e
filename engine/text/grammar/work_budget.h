#pragma once

// Limits on the time, memory and stack of work that a client's input causes, and its cancellation.
//
// A few bytes of grammar can cost xgrammar hours or gigabytes, and it has no way to be stopped. But
// it allocates as it goes. So the linker redirects `operator new` to this code, which counts each
// allocation, and throws once the budget is spent.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <stop_token>

#include "base/status.h"

namespace spillway {

// The CPU time that the calling thread has used.
std::chrono::nanoseconds ThreadTime();

// The server's limits for the request that a thread is working on. While it lives, that thread's
// WorkBudgets also draw on it, and fail once it has run out.
class WorkAllowance {
 public:
  // Receives each change in the memory in use, and may return an error to stop the work. It is also
  // called with 0 now and then, so that it can stop a cancelled request.
  using Account = std::function<absl::Status(int64_t bytes)>;

  WorkAllowance(std::chrono::nanoseconds time, Account account);
  ~WorkAllowance();  // reports what the work has left allocated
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

// Bounds the CPU time, memory and stack that its thread uses while it lives. Allocations throw only
// inside Call.
class WorkBudget {
 public:
  WorkBudget(std::chrono::nanoseconds time, int64_t bytes, std::stop_token stop);
  ~WorkBudget();
  WorkBudget(const WorkBudget&) = delete;
  WorkBudget& operator=(const WorkBudget&) = delete;

  // Runs a call into xgrammar or the tokenizer. An exception becomes an InvalidArgument, or
  // Cancelled if a stop was requested or the allowance ran out. No destructor in `work` may
  // allocate, which rules out nlohmann::json.
  absl::Status Call(const std::function<void()>& work);
  // Long work outside Call must check this now and then.
  [[nodiscard]] absl::Status status() const;
  [[nodiscard]] int64_t bytes_left() const { return bytes_left_; }

  // The allocator calls these. Refund also serves for memory that will be freed outside the budget.
  void Charge(size_t bytes);
  void Refund(size_t bytes);

 private:
  enum class Spent : uint8_t { kNothing, kTime, kMemory, kStack, kCancelled };

  void CheckClock();

  const std::stop_token stop_;
  const std::chrono::nanoseconds time_;
  const std::chrono::nanoseconds cpu_start_;
  // The CPU clock is slow to read, so the steady clock decides when to read it.
  std::chrono::steady_clock::time_point next_check_;
  const uintptr_t stack_top_;
  int64_t bytes_left_;
  uint32_t allocations_ = 0;
  Spent spent_ = Spent::kNothing;
  bool throws_ = false;
};

// Runs work that has no limits of its own under its thread's allowance. The work returns a
// StatusOr, and must meet the requirement of WorkBudget::Call.
template <typename Work>
auto Interruptible(const Work& work) -> decltype(work()) {
  decltype(work()) result;
  WorkBudget budget(std::chrono::nanoseconds::max(), INT64_MAX / 2, {});
  SPILLWAY_RETURN_IF_ERROR(budget.Call([&] { result = work(); }));
  return result;
}

}  // namespace spillway
