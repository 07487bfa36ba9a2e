#include "engine/checkpoint/io/buffer_pool.h"

#include <gtest/gtest.h>

namespace spillway {
namespace {

TEST(BufferPool, ReusesOnlyIdleBuffersOfTheSameSize) {
  auto pool = std::make_shared<BufferPool>();
  const std::shared_ptr<uint32_t> held = pool->TakeWords(100);
  const uint32_t* returned = pool->TakeWords(100).get();
  EXPECT_NE(returned, held.get());
  EXPECT_NE(pool->TakeWords(101).get(), returned);
  EXPECT_EQ(pool->TakeWords(100).get(), returned);
  held.get()[99] = 7;
  pool.reset();
  EXPECT_EQ(held.get()[99], 7U);
}

}  // namespace

}  // namespace spillway
