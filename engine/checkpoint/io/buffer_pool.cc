#include "engine/checkpoint/io/buffer_pool.h"

#include <utility>

#include "kernels/api/matrix.h"

namespace spillway {

std::shared_ptr<uint32_t> BufferPool::TakeWords(size_t count) {
  std::shared_ptr<uint32_t> buffer;
  {
    const std::scoped_lock lock(mutex_);
    if (auto entry = idle_.extract(count)) buffer = std::move(entry.mapped());
  }
  if (buffer == nullptr) buffer = AllocateShared<uint32_t>(count);
  uint32_t* words = buffer.get();
  return {words, [pool = weak_from_this(), count, buffer = std::move(buffer)](uint32_t*) mutable {
            if (const auto alive = pool.lock()) alive->GiveBack(count, std::move(buffer));
          }};
}

void BufferPool::GiveBack(size_t count, std::shared_ptr<uint32_t> buffer) {
  const std::scoped_lock lock(mutex_);
  idle_.emplace(count, std::move(buffer));
}

}  // namespace spillway
