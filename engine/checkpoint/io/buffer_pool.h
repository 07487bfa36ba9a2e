#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

namespace spillway {

// Reuses buffers of equal size. A fresh buffer costs a page fault for every 4 KiB, and threads that
// fault and unmap at the same time wait for each other. The pool must be owned by a shared_ptr.
// Idle buffers are freed with it, and those in use may outlive it. Thread-safe.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  // The words are not initialized.
  std::shared_ptr<uint32_t> TakeWords(size_t count);

 private:
  void GiveBack(size_t count, std::shared_ptr<uint32_t> buffer);

  std::mutex mutex_;
  std::multimap<size_t, std::shared_ptr<uint32_t>> idle_;
};

}  // namespace spillway
