#include "engine/grammar/work_budget.h"

#include <algorithm>
#include <ctime>
#include <exception>
#include <new>
#include <optional>
#include <stdexcept>
#include <utility>

#include "engine/grammar/ascii_excerpt.h"
#include "engine/grammar/spare_memory.h"
#include "xgrammar/grammar.h"

namespace spillway {
namespace {

constexpr uintptr_t kMaxStackBytes = uintptr_t{1}
                                     << 20;  // glibc gives a thread at least twice this
constexpr uint32_t kAllocationsBetweenLooks = 16;

constinit thread_local WorkBudget* current_budget = nullptr;
// Steps under way in xgrammar that a throw would leave half done.
constinit thread_local int unbroken_steps = 0;

std::chrono::nanoseconds ThreadTime() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

uintptr_t StackPosition() { return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)); }

// xgrammar's messages pass through layers that each put a heading in front.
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

WorkBudget::WorkBudget(std::chrono::nanoseconds time, int64_t bytes, std::stop_token stop)
    : stop_(std::move(stop)),
      time_(time),
      processor_deadline_(ThreadTime() + time),
      next_look_(std::chrono::steady_clock::now() + time),
      stack_top_(StackPosition()),
      bytes_(bytes),
      bytes_left_(bytes),
      fewest_bytes_left_(bytes) {
  SPILLWAY_CHECK(current_budget == nullptr);
  current_budget = this;
}

WorkBudget::~WorkBudget() {
  current_budget = nullptr;
  NoteGrammarWork(bytes_ - fewest_bytes_left_);
}

absl::Status WorkBudget::Call(const std::function<void()>& work) {
  throws_ = true;
  try {
    work();
  } catch (const std::exception& error) {
    throws_ = false;
    SPILLWAY_RETURN_IF_ERROR(status());
    return InvalidArgument("cannot be enforced: {}", AsciiExcerpt(CauseIn(error.what())));
  }
  throws_ = false;
  LookAtClock();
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
    case Spent::kPatience:
      return absl::CancelledError("the request has ended");
  }
  return absl::OkStatus();
}

void WorkBudget::LookAtClock() {
  if (stop_.stop_requested()) spent_ = Spent::kPatience;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_look_) return;
  const std::chrono::nanoseconds left = processor_deadline_ - ThreadTime();
  if (left.count() <= 0) spent_ = Spent::kTime;
  next_look_ = now + left;
}

void WorkBudget::Take(size_t bytes) {
  if (std::cmp_greater(bytes, bytes_left_)) spent_ = Spent::kMemory;
  if (StackPosition() + kMaxStackBytes < stack_top_) spent_ = Spent::kStack;
  if (++allocations_ % kAllocationsBetweenLooks == 0) LookAtClock();
  if (spent_ != Spent::kNothing && throws_ && unbroken_steps == 0 &&
      std::uncaught_exceptions() == 0) {
    throw std::bad_alloc();
  }
  bytes_left_ -= static_cast<int64_t>(bytes);
  fewest_bytes_left_ = std::min(fewest_bytes_left_, bytes_left_);
}

// The linker's --wrap gives these their names.
void* PlainNew(size_t bytes) __asm__("__real__Znwm");
void PlainDelete(void* memory, size_t bytes) noexcept __asm__("__real__ZdlPvm");
void* CountedNew(size_t bytes) __asm__("__wrap__Znwm");
void CountedDelete(void* memory, size_t bytes) noexcept __asm__("__wrap__ZdlPvm");

void* CountedNew(size_t bytes) {
  if (current_budget != nullptr) current_budget->Take(bytes);
  return PlainNew(bytes);
}

void CountedDelete(void* memory, size_t bytes) noexcept {
  if (current_budget != nullptr) current_budget->GiveBack(bytes);
  PlainDelete(memory, bytes);
}

}  // namespace spillway

// What cmake/xgrammar.cmake leaves out. It is in this file because every program links this one.
namespace xgrammar {

void CountUnbroken(int change) { spillway::unbroken_steps += change; }

[[noreturn]] void LogFatalImpl(const std::string& /*file*/, int /*line*/,
                               const std::string& message) {
  throw std::runtime_error(message);
}

// Its warnings quote the client's text.
void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/,
                    const std::string& /*message*/) {}

Grammar LarkToGrammar(const std::string& /*source*/,
                      const std::optional<TokenizerInfo>& /*tokenizer*/,
                      const std::vector<NamedGrammar>& /*named*/) {
  throw std::logic_error("Lark grammars are not built in");
}

}  // namespace xgrammar
