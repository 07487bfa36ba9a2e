#include "engine/experts/cache/choices_fence.h"

#include <gtest/gtest.h>

#include <cmath>

#include "tests/unit/engine/experts/inert_device.h"

namespace spillway {
namespace {

class LostDevice final : public InertDevice {
 public:
  std::unique_ptr<Fence> InsertFence() override { return std::make_unique<FailingFence>(); }

 private:
  struct FailingFence final : Fence {
    absl::Status Wait() override { return absl::InternalError("lost"); }
  };
};

class ChoicesFenceTest : public testing::Test {
 protected:
  LostDevice device_;
  // An earlier layer's.
  std::vector<Choice> choices_ = {{1, 0.5F}, {2, 0.5F}, {3, 0.5F}, {4, 0.5F}};
  ChoicesFence fence_{device_, {.rows = 2, .top_k = 2, .host_choices = choices_.data()}};
};

TEST_F(ChoicesFenceTest, PassesOnAnyChoicesWithoutAskingTheDevice) {
  std::ranges::copy(std::vector<Choice>{{0, 1}, {7, 0}, {0, NAN}, {1, NAN}}, choices_.begin());
  EXPECT_TRUE(fence_.Wait().ok());
}

TEST_F(ChoicesFenceTest, AsksTheDeviceWhileAnyHalfIsMissing) {
  EXPECT_EQ(fence_.Wait().message(), "lost");
  std::fill_n(choices_.begin(), 3, Choice{1, 1});
  choices_.back().expert = 2;
  EXPECT_EQ(fence_.Wait().message(), "lost");
  choices_.back().weight = 0;
  EXPECT_TRUE(fence_.Wait().ok());
}

}  // namespace
}  // namespace spillway
