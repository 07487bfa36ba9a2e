#pragma once

#include <string>

#include "kernels/api/device.h"

namespace spillway {

// Uninitialised and 64-byte aligned. Running out of memory is ResourceExhausted.
absl::StatusOr<Buffer> AllocateHost(size_t bytes);
// For weights. They are read in long streams, which otherwise miss the TLB at every page.
void AdviseHugePages(std::byte* memory, size_t bytes);

// A base for devices that use host memory and run each op as soon as it is queued.
class HostDevice : public Device {
 public:
  [[nodiscard]] const DeviceInfo& info() const final { return info_; }

  absl::StatusOr<Buffer> UploadBytes(const void* source, size_t bytes) final;
  absl::StatusOr<Buffer> AllocateBytes(size_t bytes) final;
  absl::Status WriteBytes(void* target, const void* source, size_t bytes) final;
  std::shared_ptr<void> Pin(std::byte* host_memory, size_t bytes) final;
  absl::StatusOr<Buffer> AllocateStaging(size_t bytes) final;
  absl::StatusOr<std::unique_ptr<AddressRange>> ReserveAddresses(size_t bytes) final;

  // The copies are done on return.
  std::shared_ptr<Transfer> StartTransfer(std::span<const TransferPiece> pieces) final;
  void Await(Transfer& /*transfer*/) final {}

  void CopyIn(void* target, const void* host_source, size_t bytes) final;
  void CopyOut(void* host_target, const void* source, size_t bytes) final;
  void Copy(void* target, const void* source, size_t bytes) final;
  std::unique_ptr<Fence> InsertFence() final;
  std::unique_ptr<Graph> Record(const std::function<void()>& queue_ops) final;

 protected:
  HostDevice(std::string name, std::string kernels);

 private:
  DeviceInfo info_;
};

}  // namespace spillway
