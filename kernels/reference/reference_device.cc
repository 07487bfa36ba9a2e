#include "kernels/reference/reference_device.h"

#include "kernels/reference/host_device.h"
#include "kernels/reference/reference_ops.h"
#include "kernels/reference/reference_solver.h"

namespace spillway {
namespace {

class ReferenceDevice final : public HostDevice {
 public:
  ReferenceDevice() : HostDevice("reference", "scalar, 1 thread") {}

  [[nodiscard]] Solver* solver() override { return &solver_; }

  absl::StatusOr<std::unique_ptr<DeviceMatrix>> Upload(const Matrix& matrix,
                                                       const UploadOptions& options) override {
    return std::make_unique<reference::DecodedMatrix>(matrix, options);
  }

  [[nodiscard]] size_t MatMulWorkspace(const DeviceMatrix& /*matrix*/,
                                       int /*rows*/) const override {
    return 0;
  }
  [[nodiscard]] size_t AttentionWorkspace(const HeadShape& /*shape*/,
                                          int /*sequences*/) const override {
    return 0;
  }
  [[nodiscard]] size_t DeltaNetWorkspace(const DeltaShape& /*shape*/, int /*rows*/,
                                         int /*sequences*/) const override {
    return 0;
  }
  [[nodiscard]] size_t ExpertsWorkspace(const ExpertFormat& /*format*/,
                                        int /*choices*/) const override {
    return 0;
  }

  void Run(const EmbedOp& op) override { reference::Embed(op); }
  void Run(const NormOp& op) override { reference::Norm(op); }
  void Run(const MatMulOp& op) override { reference::MatMul(op); }
  void Run(const GateOp& op) override { reference::Gate(op); }
  void Run(const RopeKvOp& op) override { reference::RopeKv(op); }
  void Run(const AttentionOp& op) override { reference::Attention(op); }
  void Run(const StripGatesOp& op) override { reference::StripGates(op); }
  void Run(const ApplyGatesOp& op) override { reference::ApplyGates(op); }
  void Run(const DeltaNetOp& op) override { reference::DeltaNet(op); }
  void Run(const SampleOp& op) override { reference::Sample(op); }
  void Run(const RouteOp& op) override { reference::Route(op); }
  void Run(const ExpertsOp& op) override { reference::Experts(op); }
  void Run(const CombineOp& op) override { reference::Combine(op); }

 private:
  reference::ScalarSolver solver_;
};

}  // namespace

std::unique_ptr<Device> OpenReferenceDevice() { return std::make_unique<ReferenceDevice>(); }

}  // namespace spillway
