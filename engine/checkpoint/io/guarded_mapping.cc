#include <sys/mman.h>

#include <csignal>
#include <cstdint>
#include <list>
#include <mutex>

#include "engine/checkpoint/io/watched_file.h"

namespace spillway {
namespace {

// A signal handler may not take a mutex.
class SpinLock {
 public:
  void lock() {
    while (held_.test_and_set(std::memory_order_acquire)) {
    }
  }
  void unlock() { held_.clear(std::memory_order_release); }

 private:
  std::atomic_flag held_;
};

struct GuardedRange {
  void* start = nullptr;
  size_t bytes = 0;
  std::shared_ptr<std::atomic<bool>> failed;
};

struct GuardedRanges {
  // No thread reads a mapping while it holds this, so the handler never waits for its own thread.
  SpinLock lock;
  std::list<GuardedRange> ranges;
  struct sigaction earlier_action = {};
};

// Never destroyed, since other threads may still be reading when the process exits.
GuardedRanges& Guarded() {
  static auto* guarded = new GuardedRanges;
  return *guarded;
}

bool ReplaceWithZeros(const void* address) {
  const std::scoped_lock lock(Guarded().lock);
  for (const GuardedRange& range : Guarded().ranges) {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(range.start);
    if (offset >= range.bytes) continue;
    *range.failed = true;
    return mmap(range.start, range.bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                0) != MAP_FAILED;
  }
  return false;
}

void OnBusError(int signal, siginfo_t* info, void* /*context*/) {
  if (info->si_code == BUS_ADRERR && ReplaceWithZeros(info->si_addr)) return;
  sigaction(signal, &Guarded().earlier_action, nullptr);
  raise(signal);
}

void CatchBusErrors() {
  struct sigaction action = {};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &Guarded().earlier_action);
}

}  // namespace

std::shared_ptr<const std::byte> MapGuarded(int descriptor, size_t bytes,
                                            std::shared_ptr<std::atomic<bool>> failed) {
  static std::once_flag caught;
  std::call_once(caught, CatchBusErrors);
  void* start = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (start == MAP_FAILED) return nullptr;
  std::unique_lock lock(Guarded().lock);
  const auto entry =
      Guarded().ranges.insert(Guarded().ranges.end(), {start, bytes, std::move(failed)});
  lock.unlock();
  const auto unmap = [entry, start, bytes](const std::byte*) {
    {
      const std::scoped_lock erasing(Guarded().lock);
      Guarded().ranges.erase(entry);
    }
    munmap(start, bytes);
  };
  return {static_cast<const std::byte*>(start), unmap};
}

}  // namespace spillway
