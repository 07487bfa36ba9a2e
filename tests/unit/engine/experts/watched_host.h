#pragma once

#include <atomic>
#include <functional>

#include "engine/experts/host/host_tier.h"
#include "kernels/reference/host_device.h"
#include "tests/unit/engine/experts/late_device.h"

namespace spillway {

// Passes calls on to a real tier, and fails the test if a record is released while it is in use.
class WatchedHostTier final : public HostTier {
 public:
  WatchedHostTier(std::unique_ptr<HostTier> tier, const LateDevice& device,
                  const ExpertLayout& layout)
      : tier_(std::move(tier)),
        device_(device),
        layer_records_(layout.layer_records()),
        holds_(layout.records()) {}

  // Safe on any thread.
  [[nodiscard]] bool IsHeld(RecordId record) const { return record >= 0 && holds_[record] > 0; }

  absl::Status Acquire(std::span<const RecordId> records, bool may_keep) override {
    for (const RecordId record : records)
      EXPECT_LE(std::ssize(records), room(record / layer_records_));
    SPILLWAY_RETURN_IF_ERROR(tier_->Acquire(records, may_keep));
    for (const RecordId record : records) ++holds_[record];
    return absl::OkStatus();
  }
  const std::byte* Address(RecordId held) const override {
    EXPECT_TRUE(IsHeld(held));
    return tier_->Address(held);
  }
  void Release(RecordId held) override {
    const bool may_be_read = device_.MayRead(Address(held));
    EXPECT_FALSE(--holds_[held] == 0 && may_be_read) << "a host slot is released during a transfer";
    tier_->Release(held);
  }

  bool Has(RecordId record) const override { return tier_->Has(record); }
  int room(int layer) const override { return tier_->room(layer); }
  size_t bytes() const override { return tier_->bytes(); }
  size_t pinned_bytes() const override { return tier_->pinned_bytes(); }
  uint64_t disk_bytes_read() const override { return tier_->disk_bytes_read(); }
  std::filesystem::path file() const override { return tier_->file(); }

 private:
  std::unique_ptr<HostTier> tier_;
  const LateDevice& device_;
  int layer_records_;
  std::vector<std::atomic<int>> holds_;
};

// The CPU that computes misses: slow at random, and sometimes out of memory.
class SlowHostDevice final : public InertDevice {
 public:
  SlowHostDevice(const ToyExperts& model, ExpertTally& tally, const WatchedHostTier& host,
                 uint64_t seed)
      : model_(model), tally_(tally), host_(host), delays_(seed), refusals_(seed) {}

  absl::StatusOr<Buffer> AllocateBytes(size_t bytes) override {
    if (refusals_.Below(4) == 0) return absl::ResourceExhaustedError("refused");
    return AllocateHost(bytes);
  }
  void Run(const ExpertsOp& op) override {
    before_experts();
    SleepAtRandom(delays_);
    tally_.Run(op);
    for (const ExpertJob& job : op.jobs) {
      EXPECT_TRUE(host_.IsHeld(model_.Identify(job.record)))
          << "a host slot is released during a job";
    }
  }
  void Run(const CombineOp& op) override {
    SleepAtRandom(delays_);
    ExpertTally::Run(op);
  }

  std::function<void()> before_experts = [] {};

 private:
  const ToyExperts& model_;
  ExpertTally& tally_;
  const WatchedHostTier& host_;
  Random delays_;
  Random refusals_;
};

}  // namespace spillway
