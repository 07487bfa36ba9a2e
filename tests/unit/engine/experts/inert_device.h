#pragma once

#include "kernels/api/device.h"

namespace spillway {

// A base for fakes. A call that the fake does not override is a failed check.
class InertDevice : public Device {
 public:
  const DeviceInfo& info() const override { return info_; }

  absl::StatusOr<std::unique_ptr<DeviceMatrix>> Upload(const Matrix&,
                                                       const UploadOptions&) override {
    Unexpected();
  }
  absl::StatusOr<Buffer> UploadBytes(const void*, size_t) override { Unexpected(); }
  absl::StatusOr<Buffer> AllocateBytes(size_t) override { Unexpected(); }
  absl::Status WriteBytes(void*, const void*, size_t) override { Unexpected(); }
  std::shared_ptr<void> Pin(std::byte*, size_t) override { return nullptr; }
  absl::StatusOr<Buffer> AllocateStaging(size_t) override { Unexpected(); }
  absl::StatusOr<std::unique_ptr<AddressRange>> ReserveAddresses(size_t) override { Unexpected(); }
  size_t MatMulWorkspace(const DeviceMatrix&, int) const override { return 0; }
  size_t AttentionWorkspace(const HeadShape&, int) const override { return 0; }
  size_t DeltaNetWorkspace(const DeltaShape&, int, int) const override { return 0; }
  size_t ExpertsWorkspace(const ExpertFormat&, int) const override { return 0; }
  std::shared_ptr<Transfer> StartTransfer(std::span<const TransferPiece>) override { Unexpected(); }
  void CopyIn(void*, const void*, size_t) override { Unexpected(); }
  void CopyOut(void*, const void*, size_t) override { Unexpected(); }
  void Copy(void*, const void*, size_t) override { Unexpected(); }
  void Run(const EmbedOp&) override { Unexpected(); }
  void Run(const NormOp&) override { Unexpected(); }
  void Run(const MatMulOp&) override { Unexpected(); }
  void Run(const GateOp&) override { Unexpected(); }
  void Run(const RopeKvOp&) override { Unexpected(); }
  void Run(const AttentionOp&) override { Unexpected(); }
  void Run(const StripGatesOp&) override { Unexpected(); }
  void Run(const ApplyGatesOp&) override { Unexpected(); }
  void Run(const DeltaNetOp&) override { Unexpected(); }
  void Run(const SampleOp&) override { Unexpected(); }
  void Run(const RouteOp&) override { Unexpected(); }
  void Run(const ExpertsOp&) override { Unexpected(); }
  void Run(const CombineOp&) override { Unexpected(); }
  void Await(Transfer&) override { Unexpected(); }
  std::unique_ptr<Fence> InsertFence() override { Unexpected(); }
  std::unique_ptr<Graph> Record(const std::function<void()>&) override { return nullptr; }

 protected:
  DeviceInfo info_;

 private:
  [[noreturn]] static void Unexpected() { FailCheck("unexpected device call", __FILE__, __LINE__); }
};

}  // namespace spillway
