#pragma once

#include <gmock/gmock.h>

#include "engine/experts/host/host_tier.h"
#include "tests/unit/engine/experts/inert_device.h"
#include "tests/unit/engine/experts/toy_experts.h"

namespace spillway {

class TierFixture : public testing::Test {
 protected:
  static constexpr int kLayers = 3;
  static constexpr int kExperts = 4;
  static constexpr int kSlices = 2;

  TierFixture() {
    options_.file_folder = folder_.path();
    options_.model_name = "org/toy";
  }

  absl::StatusOr<std::unique_ptr<HostTier>> Load(const ToyExperts& model, int slots) {
    const ExpertLayout& layout = model.layout();
    return LoadHostTier(model, layout, policy_, device_, slots * layout.max_record_bytes(),
                        options_, 3);
  }

  // The first failed read, if any. Wrong bytes fail the test.
  static absl::Status ReadEverything(HostTier& tier, const ToyExperts& model) {
    absl::Status first_error;
    for (RecordId record = 0; record < model.layout().records(); ++record) {
      const absl::Status status = tier.Acquire({&record, 1}, /*may_keep=*/true);
      first_error.Update(status);
      if (!status.ok()) continue;
      EXPECT_TRUE(model.Matches(record, tier.Address(record))) << record;
      tier.Release(record);
    }
    return first_error;
  }

  ScratchFolder folder_;
  ToyExperts model_{kLayers, kExperts, kSlices};
  const ExpertLayout& layout_ = model_.layout();
  ExpertPolicy policy_{kLayers, kExperts};
  InertDevice device_;
  ExpertOptions options_;
};

}  // namespace spillway
