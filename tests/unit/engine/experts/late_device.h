#pragma once

#include <map>

#include "tests/unit/engine/experts/expert_tally.h"
#include "tests/unit/engine/experts/inert_device.h"
#include "tests/unit/engine/experts/late_queue.h"

namespace spillway {

// A device whose ops and transfers run on two threads, after random delays, and that refuses memory
// at random.
//
// It fails the test when two uses of a slot could race. It judges by what its caller has waited
// for, not by what happens to have run, so lucky timing hides nothing.
class LateDevice final : public InertDevice {
 public:
  static constexpr size_t kGranule = 16 * kKiB;

  LateDevice(ExpertTally& tally, uint64_t seed);

  void set_refusal_percent(int percent) { refusal_percent_ = percent; }
  [[nodiscard]] size_t mapped_bytes() const { return mapped_bytes_; }
  // Whether a transfer may still be reading from here.
  [[nodiscard]] bool MayRead(const std::byte* host_source) const;
  void Enqueue(std::function<void()> task) { queued_ = queue_.Add(std::move(task)); }

  std::shared_ptr<void> Pin(std::byte* host_memory, size_t bytes) override;
  absl::StatusOr<Buffer> AllocateStaging(size_t bytes) override;
  absl::StatusOr<std::unique_ptr<AddressRange>> ReserveAddresses(size_t bytes) override;
  std::shared_ptr<Transfer> StartTransfer(std::span<const TransferPiece> pieces) override;
  void Copy(void* target, const void* source, size_t bytes) override;
  void Run(const ExpertsOp& op) override;
  void Run(const CombineOp& op) override;
  void Await(Transfer& transfer) override;
  std::unique_ptr<Fence> InsertFence() override;

 private:
  class Range;
  class QueueFence;
  class LateTransfer;

  // The last task of each queue that touches a slot.
  struct Use {
    size_t bytes = 0;
    int op = 0;
    int transfer = 0;
  };

  [[nodiscard]] bool Refuses() { return random_.Below(100) < refusal_percent_; }
  void NoteNextOpUses(const void* slot, size_t bytes);
  void ExpectUnused(const std::byte* memory, size_t bytes) const;

  ExpertTally& tally_;
  Random random_;
  int refusal_percent_ = 0;
  size_t mapped_bytes_ = 0;
  std::map<const std::byte*, Use> slots_;
  std::map<const std::byte*, int> sources_;
  int queued_ = 0;
  int ops_seen_done_ = 0;
  int transfers_seen_done_ = 0;
  int transfers_awaited_ = 0;
  LateQueue transfers_;
  LateQueue queue_;
};

}  // namespace spillway
