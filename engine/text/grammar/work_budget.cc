#include "engine/text/grammar/work_budget.h"

#include <ctime>
#include <exception>
#include <new>
#include <optional>
#include <stdexcept>
#include <utility>

#include "engine/text/utf8.h"
#include "xgrammar/grammar.h"

namespace spillway {
namespace {

constexpr uintptr_t kMaxStackBytes = 1 << 20;  // glibc gives a thread at least twice this
constexpr uint32_t kAllocationsBetweenChecks = 16;
constexpr int64_t kBytesBetweenReports = 256 << 10;
constexpr std::chrono::milliseconds kTimeBetweenReports(5);
constexpr int64_t kAllocatorOverhead = 16;  // for each block

constinit thread_local WorkAllowance* current_allowance = nullptr;
constinit thread_local WorkBudget* current_budget = nullptr;
// Counts the live xgrammar::Unbroken guards, which cmake/xgrammar_patches puts around the steps
// that an exception would leave half done.
constinit thread_local int no_throw_depth = 0;

uintptr_t StackPosition() { return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)); }

// xgrammar reports errors only as text. This strips the prefix that each of its layers adds.
std::string_view CauseIn(std::string_view message) {
  if (message.find("Failed to build the automaton") != std::string_view::npos) {
    return message.substr(message.rfind(": ") + 2);  // after the whole pattern
  }
  for (const std::string_view heading : {"is false: ", " error: ", "Regex parsing "}) {
    const size_t found = message.rfind(heading);
    if (found != std::string_view::npos) message.remove_prefix(found + heading.size());
  }
  return message;
}

}  // namespace

std::chrono::nanoseconds ThreadTime() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

WorkAllowance::WorkAllowance(std::chrono::nanoseconds time, Account account)
    : account_(std::move(account)), time_left_(time) {
  SPILLWAY_CHECK(current_allowance == nullptr);
  current_allowance = this;
}

WorkAllowance::~WorkAllowance() {
  current_allowance = nullptr;
  if (unreported_bytes_ != 0) Report();
}

void WorkAllowance::Report() {
  if (!refusal_.ok()) return;
  // What the account itself allocates is not charged to the work.
  WorkBudget* const budget = std::exchange(current_budget, nullptr);
  refusal_ = account_(std::exchange(unreported_bytes_, 0));
  current_budget = budget;
}

WorkBudget::WorkBudget(std::chrono::nanoseconds time, int64_t bytes, std::stop_token stop)
    : stop_(std::move(stop)),
      time_(time),
      cpu_start_(ThreadTime()),
      stack_top_(StackPosition()),
      bytes_left_(bytes) {
  SPILLWAY_CHECK(current_budget == nullptr);
  current_budget = this;
}

WorkBudget::~WorkBudget() {
  current_budget = nullptr;
  if (current_allowance != nullptr) current_allowance->time_left_ -= ThreadTime() - cpu_start_;
}

absl::Status WorkBudget::Call(const std::function<void()>& work) {
  throws_ = true;
  try {
    work();
  } catch (const std::exception& error) {
    throws_ = false;
    SPILLWAY_RETURN_IF_ERROR(status());
    if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) throw;  // not the request's fault
    return InvalidArgument("cannot be enforced: {}", AsciiExcerpt(CauseIn(error.what())));
  }
  throws_ = false;
  CheckClock();
  if (current_allowance != nullptr && current_allowance->spent()) spent_ = Spent::kCancelled;
  return status();
}

absl::Status WorkBudget::status() const {
  switch (spent_) {
    case Spent::kNothing:
      break;
    case Spent::kTime:
      return InvalidArgument("is too complex: it takes more than {} s to follow; simplify it",
                             std::chrono::duration<double>(time_).count());
    case Spent::kMemory:
      return InvalidArgument(
          "is too complex: it passes the memory limit of a grammar; simplify it");
    case Spent::kStack:
      return InvalidArgument("is too complex: its parts nest too deeply; flatten it");
    case Spent::kCancelled:
      return absl::CancelledError("the request has ended");
  }
  return absl::OkStatus();
}

void WorkBudget::CheckClock() {
  if (stop_.stop_requested()) spent_ = Spent::kCancelled;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_check_) return;
  next_check_ = now + kTimeBetweenReports;
  const std::chrono::nanoseconds used = ThreadTime() - cpu_start_;
  if (used >= time_) spent_ = Spent::kTime;
  if (current_allowance == nullptr) return;
  if (used >= current_allowance->time_left_) current_allowance->out_of_time_ = true;
  current_allowance->Report();
}

void WorkBudget::Charge(size_t bytes) {
  if (std::cmp_greater(bytes, bytes_left_)) spent_ = Spent::kMemory;
  if (StackPosition() + kMaxStackBytes < stack_top_) spent_ = Spent::kStack;
  if (++allocations_ % kAllocationsBetweenChecks == 0) CheckClock();
  if (current_allowance != nullptr && spent_ == Spent::kNothing) {
    current_allowance->unreported_bytes_ += static_cast<int64_t>(bytes) + kAllocatorOverhead;
    if (current_allowance->unreported_bytes_ > kBytesBetweenReports) current_allowance->Report();
    if (current_allowance->spent()) spent_ = Spent::kCancelled;
  }
  if (spent_ != Spent::kNothing && throws_ && no_throw_depth == 0 &&
      std::uncaught_exceptions() == 0) {
    throw std::bad_alloc();
  }
  bytes_left_ -= static_cast<int64_t>(bytes);
}

void WorkBudget::Refund(size_t bytes) {
  bytes_left_ += static_cast<int64_t>(bytes);
  if (current_allowance == nullptr) return;
  current_allowance->unreported_bytes_ -= static_cast<int64_t>(bytes) + kAllocatorOverhead;
}

// The linker's --wrap option expects these symbol names.
void* RealNew(size_t bytes) __asm__("__real__Znwm");
void RealDelete(void* memory, size_t bytes) noexcept __asm__("__real__ZdlPvm");
void* CountedNew(size_t bytes) __asm__("__wrap__Znwm");
void CountedDelete(void* memory, size_t bytes) noexcept __asm__("__wrap__ZdlPvm");

void* CountedNew(size_t bytes) {
  if (current_budget != nullptr) current_budget->Charge(bytes);
  return RealNew(bytes);
}

void CountedDelete(void* memory, size_t bytes) noexcept {
  if (current_budget != nullptr) current_budget->Refund(bytes);
  RealDelete(memory, bytes);
}

}  // namespace spillway

// The functions that cmake/xgrammar.cmake leaves out of xgrammar. They are defined here because
// every program that uses the library links this file.
namespace xgrammar {

void CountUnbroken(int change) { spillway::no_throw_depth += change; }

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/,
                               const std::string& message) {
  throw std::runtime_error(message);
}

// xgrammar's warnings are dropped, because they quote the client's text.
void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/,
                    const std::string& /*message*/) {}

Grammar LarkToGrammar(const std::string& /*source*/,
                      const std::optional<TokenizerInfo>& /*tokenizer*/,
                      const std::vector<NamedGrammar>& /*named*/) {
  throw std::logic_error("Lark grammars are not built in");
}

}  // namespace xgrammar
