#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace spillway {

// Reuses buffers of equal size. Fresh ones cost a page fault for every 4 KiB, and threads that
// fault and unmap side by side wait for each other. Must be owned by a shared_ptr; the idle buffers
// go with it, and those in use may outlive it. For any thread.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  // Uninitialised.
  std::shared_ptr<uint32_t> TakeWords(size_t count);

 private:
  void GiveBack(size_t count, std::shared_ptr<uint32_t> buffer);

  std::mutex mutex_;
  std::multimap<size_t, std::shared_ptr<uint32_t>> idle_;
};

}  // namespace spillway
