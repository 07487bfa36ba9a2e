#include "kernels/reference/host_device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/host_limits.h"
#include "base/sizes.h"

namespace spillway {
namespace {

constexpr size_t kHostGranule = 64 * kKiB;  // the largest page size in common use
constexpr size_t kCacheLine = 64;

class HostAddressRange final : public AddressRange {
 public:
  HostAddressRange(void* base, size_t bytes)
      : base_(static_cast<std::byte*>(base)), bytes_(bytes) {}
  HostAddressRange(const HostAddressRange&) = delete;
  HostAddressRange& operator=(const HostAddressRange&) = delete;
  ~HostAddressRange() override { munmap(base_, bytes_); }

  [[nodiscard]] std::byte* base() const override { return base_; }

  bool Map(size_t offset, size_t bytes) override {
    SPILLWAY_CHECK(offset + bytes <= bytes_);
    return mprotect(base_ + offset, bytes, PROT_READ | PROT_WRITE) == 0;
  }

  void Unmap(size_t offset, size_t bytes) override {
    SPILLWAY_CHECK(offset + bytes <= bytes_);
    madvise(base_ + offset, bytes, MADV_DONTNEED);
    mprotect(base_ + offset, bytes, PROT_NONE);
  }

 private:
  std::byte* base_;
  size_t bytes_;
};

class PassedFence final : public Fence {
 public:
  absl::Status Wait() override { return absl::OkStatus(); }
};

class FinishedTransfer final : public Transfer {
 public:
  explicit FinishedTransfer(std::chrono::duration<double> taken) : seconds_(taken.count()) {}

  absl::Status Wait() override { return absl::OkStatus(); }
  [[nodiscard]] std::optional<double> seconds() override { return seconds_; }

 private:
  double seconds_;
};

}  // namespace

void AdviseHugePages(std::byte* memory, size_t bytes) {
  constexpr size_t kHugePage = 2 * kMiB;
  const auto start = reinterpret_cast<uintptr_t>(memory);
  const size_t skipped = RoundUp(start, kHugePage) - start;
  if (bytes < skipped + kHugePage) return;
  madvise(memory + skipped, (bytes - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

absl::StatusOr<Buffer> AllocateHost(size_t bytes) {
  void* memory = nullptr;
  if (posix_memalign(&memory, kCacheLine, std::max<size_t>(bytes, 1)) != 0) {
    return absl::ResourceExhaustedError(fmt::format(
        "cannot allocate {} of RAM; free some memory or use a smaller model", FormatBytes(bytes)));
  }
  return Buffer(static_cast<std::byte*>(memory), [](std::byte* held) { std::free(held); });
}

HostDevice::HostDevice(std::string name, std::string kernels)
    : info_{.name = std::move(name),
            .kernels = std::move(kernels),
            .granule = kHostGranule,
            .usable_memory = UsableHostMemory(),
            .total_memory = TotalHostMemory()} {}

absl::StatusOr<Buffer> HostDevice::UploadBytes(const void* source, size_t bytes) {
  SPILLWAY_ASSIGN_OR_RETURN(Buffer buffer, AllocateHost(bytes));
  Copy(buffer.get(), source, bytes);
  return buffer;
}

absl::StatusOr<Buffer> HostDevice::AllocateBytes(size_t bytes) {
  SPILLWAY_ASSIGN_OR_RETURN(Buffer buffer, AllocateHost(bytes));
  AdviseHugePages(buffer.get(), bytes);
  return buffer;
}

absl::Status HostDevice::WriteBytes(void* target, const void* source, size_t bytes) {
  Copy(target, source, bytes);
  return absl::OkStatus();
}

std::shared_ptr<void> HostDevice::Pin(std::byte* /*host_memory*/, size_t /*bytes*/) {
  return std::make_shared<std::byte>();
}

absl::StatusOr<Buffer> HostDevice::AllocateStaging(size_t bytes) { return AllocateHost(bytes); }

absl::StatusOr<std::unique_ptr<AddressRange>> HostDevice::ReserveAddresses(size_t bytes) {
  bytes = std::max(bytes, kHostGranule);
  void* base = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base == MAP_FAILED) {
    return absl::ResourceExhaustedError(
        fmt::format("cannot reserve {} of addresses; lower --memory-budget or raise ulimit -v",
                    FormatBytes(bytes)));
  }
  return std::make_unique<HostAddressRange>(base, bytes);
}

std::shared_ptr<Transfer> HostDevice::StartTransfer(std::span<const TransferPiece> pieces) {
  const auto start = std::chrono::steady_clock::now();
  for (const TransferPiece& piece : pieces) Copy(piece.target, piece.host_source, piece.bytes);
  return std::make_shared<FinishedTransfer>(std::chrono::steady_clock::now() - start);
}

void HostDevice::CopyIn(void* target, const void* host_source, size_t bytes) {
  Copy(target, host_source, bytes);
}

void HostDevice::CopyOut(void* host_target, const void* source, size_t bytes) {
  Copy(host_target, source, bytes);
}

void HostDevice::Copy(void* target, const void* source, size_t bytes) {
  if (bytes > 0) std::memmove(target, source, bytes);
}

std::unique_ptr<Fence> HostDevice::InsertFence() { return std::make_unique<PassedFence>(); }

std::unique_ptr<Graph> HostDevice::Record(const std::function<void()>& /*queue_ops*/) {
  return nullptr;
}

}  // namespace spillway
