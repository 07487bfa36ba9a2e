#include "tests/unit/engine/experts/late_device.h"

#include <sys/mman.h>

#include <cstring>

#include "engine/experts/host/host_arena.h"
#include "kernels/reference/host_device.h"

namespace spillway {

// Touching what is not mapped crashes.
class LateDevice::Range final : public AddressRange {
 public:
  Range(LateDevice& device, size_t bytes) : device_(device), pages_(MapHostPages(bytes).value()) {
    mprotect(base(), bytes, PROT_NONE);
  }
  ~Range() override { device_.ExpectUnused(base(), mapped_bytes_); }

  std::byte* base() const override { return pages_.get(); }

  bool Map(size_t offset, size_t bytes) override {
    if (device_.Refuses()) return false;
    mprotect(base() + offset, bytes, PROT_READ | PROT_WRITE);
    std::memset(base() + offset, 0xEE, bytes);
    mapped_bytes_ += bytes;
    device_.mapped_bytes_ += bytes;
    return true;
  }

  void Unmap(size_t offset, size_t bytes) override {
    device_.ExpectUnused(base() + offset, bytes);
    mprotect(base() + offset, bytes, PROT_NONE);
    mapped_bytes_ -= bytes;
    device_.mapped_bytes_ -= bytes;
  }

 private:
  LateDevice& device_;
  Buffer pages_;
  size_t mapped_bytes_ = 0;
};

class LateDevice::QueueFence final : public Fence {
 public:
  explicit QueueFence(LateDevice& device)
      : device_(device), op_(device.queued_), transfer_(device.transfers_awaited_) {}

  absl::Status Wait() override {
    device_.queue_.WaitFor(op_);
    device_.ops_seen_done_ = std::max(device_.ops_seen_done_, op_);
    device_.transfers_seen_done_ = std::max(device_.transfers_seen_done_, transfer_);
    return absl::OkStatus();
  }

 private:
  LateDevice& device_;
  int op_;
  int transfer_;
};

class LateDevice::LateTransfer final : public Transfer {
 public:
  // The time that it reports is random too, so that misses are split in every way.
  LateTransfer(LateDevice& device, int number)
      : device_(device), number_(number), seconds_(device.random_.Between(1e-6F, 50e-6F)) {}

  [[nodiscard]] int number() const { return number_; }

  absl::Status Wait() override {
    device_.transfers_.WaitFor(number_);
    device_.transfers_seen_done_ = std::max(device_.transfers_seen_done_, number_);
    return absl::OkStatus();
  }

  std::optional<double> seconds() override {
    if (!device_.transfers_.HasRun(number_)) return std::nullopt;
    Wait().IgnoreError();
    return seconds_;
  }

 private:
  LateDevice& device_;
  int number_;
  double seconds_;
};

LateDevice::LateDevice(ExpertTally& tally, uint64_t seed)
    : tally_(tally), random_(seed), transfers_(random_.Bits()), queue_(random_.Bits()) {
  info_ = {.kind = DeviceKind::kDiscreteGpu, .name = "late", .granule = kGranule};
}

bool LateDevice::MayRead(const std::byte* host_source) const {
  const auto found = sources_.find(host_source);
  return found != sources_.end() && found->second > transfers_seen_done_;
}

std::shared_ptr<void> LateDevice::Pin(std::byte* host_memory, size_t bytes) {
  if (random_.Below(2) == 0) return nullptr;
  return {host_memory, [=, this](void*) {
            for (const auto& [source, transfer] : sources_) {
              EXPECT_FALSE(source >= host_memory && source < host_memory + bytes && MayRead(source))
                  << "memory was unpinned during a transfer";
            }
          }};
}

absl::StatusOr<Buffer> LateDevice::AllocateStaging(size_t bytes) {
  if (Refuses()) return absl::ResourceExhaustedError("refused");
  return AllocateHost(bytes);
}

absl::StatusOr<std::unique_ptr<AddressRange>> LateDevice::ReserveAddresses(size_t bytes) {
  return std::make_unique<Range>(*this, bytes);
}

std::shared_ptr<Transfer> LateDevice::StartTransfer(std::span<const TransferPiece> pieces) {
  const int number = transfers_.Add([copies = std::vector(pieces.begin(), pieces.end())] {
    for (const TransferPiece& piece : copies)
      std::memcpy(piece.target, piece.host_source, piece.bytes);
  });
  for (const TransferPiece& piece : pieces) {
    ExpectUnused(piece.target, piece.bytes);
    slots_[piece.target] = {.bytes = piece.bytes, .transfer = number};
    sources_[piece.host_source] = number;
  }
  return std::make_shared<LateTransfer>(*this, number);
}

void LateDevice::Copy(void* target, const void* source, size_t bytes) {
  NoteNextOpUses(target, bytes);
  NoteNextOpUses(source, bytes);
  Enqueue([=] { std::memcpy(target, source, bytes); });
}

void LateDevice::Run(const ExpertsOp& op) {
  for (const ExpertJob& job : op.jobs) NoteNextOpUses(job.record, op.format.record_bytes());
  Enqueue([this, copy = op, jobs = std::vector(op.jobs.begin(), op.jobs.end())]() mutable {
    copy.jobs = jobs;
    tally_.Run(copy);
  });
}

void LateDevice::Run(const CombineOp& op) {
  Enqueue([op] { ExpertTally::Run(op); });
}

void LateDevice::Await(Transfer& transfer) {
  const int number = static_cast<LateTransfer&>(transfer).number();
  transfers_awaited_ = std::max(transfers_awaited_, number);
  Enqueue([this, number] { transfers_.WaitFor(number); });
}

std::unique_ptr<Fence> LateDevice::InsertFence() { return std::make_unique<QueueFence>(*this); }

void LateDevice::NoteNextOpUses(const void* slot, size_t bytes) {
  Use& use = slots_[static_cast<const std::byte*>(slot)];
  EXPECT_LE(use.transfer, std::max(transfers_seen_done_, transfers_awaited_))
      << "a slot is read while it is filled";
  use.bytes = bytes;
  use.op = queued_ + 1;
}

void LateDevice::ExpectUnused(const std::byte* memory, size_t bytes) const {
  for (const auto& [slot, use] : slots_) {
    if (slot >= memory + bytes || slot + use.bytes <= memory) continue;
    EXPECT_LE(use.op, ops_seen_done_) << "a slot is evicted or unmapped while an op uses it";
    EXPECT_LE(use.transfer, transfers_seen_done_) << "a slot is evicted or unmapped as it fills";
  }
}

}  // namespace spillway
