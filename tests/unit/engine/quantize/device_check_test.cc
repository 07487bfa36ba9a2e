#include "engine/quantize/verify/verification.h"
#include "kernels/api/solver.h"
#include "kernels/reference/reference_device.h"
#include "tests/unit/engine/experts/inert_device.h"
#include "tests/unit/support/checkpoint_fixtures.h"

namespace spillway {
namespace {

enum class SolverFault : uint8_t { kNone, kSkipsColumns, kDoublesProducts };

// The reference device, with one fault.
class FaultySolverDevice : public InertDevice, Solver {
 public:
  explicit FaultySolverDevice(SolverFault fault) : fault_(fault) {}

  using InertDevice::Run;
  Solver* solver() override { return this; }
  absl::StatusOr<Buffer> UploadBytes(const void* source, size_t bytes) override {
    return sound_->UploadBytes(source, bytes);
  }
  absl::StatusOr<Buffer> AllocateBytes(size_t bytes) override {
    return UploadBytes(std::vector<char>(bytes).data(), bytes);
  }
  absl::StatusOr<Buffer> AllocateStaging(size_t bytes) override { return AllocateBytes(bytes); }
  void CopyIn(void* to, const void* from, size_t bytes) override { Copy(to, from, bytes); }
  void CopyOut(void* to, const void* from, size_t bytes) override { Copy(to, from, bytes); }
  void Copy(void* to, const void* from, size_t bytes) override { sound_->Copy(to, from, bytes); }
  std::unique_ptr<Fence> InsertFence() override { return sound_->InsertFence(); }

  void Run(const GemmOp& op) override {
    GemmOp changed = op;
    if (fault_ == SolverFault::kDoublesProducts) changed.factor *= 2;
    sound_->solver()->Run(changed);
  }
  void Run(const MagnitudesOp& op) override { sound_->solver()->Run(op); }
  void Run(const FactorBlockOp& op) override { sound_->solver()->Run(op); }
  void Run(const ElementOp& op) override { sound_->solver()->Run(op); }
  void Run(const ColumnOp& op) override {
    if (fault_ != SolverFault::kSkipsColumns) sound_->solver()->Run(op);
  }

 private:
  SolverFault fault_;
  std::unique_ptr<Device> sound_ = OpenReferenceDevice();
};

std::string TrialVerdict(SolverFault fault, Method method) {
  FaultySolverDevice device(fault);
  return MessageOf(CheckDeviceQuantizes(device, {.method = method}));
}

TEST(DeviceCheck, EveryMethodNoticesWorkLeftUndone) {
  for (const Method method : {Method::kRtn, Method::kHqq, Method::kGptq, Method::kAwq}) {
    EXPECT_EQ(TrialVerdict(SolverFault::kNone, method), "") << NameOf(method);
    EXPECT_THAT(TrialVerdict(SolverFault::kSkipsColumns, method), testing::HasSubstr("--device"));
  }
}

TEST(DeviceCheck, GptqNoticesWrongProducts) {
  EXPECT_THAT(TrialVerdict(SolverFault::kDoublesProducts, Method::kGptq),
              testing::HasSubstr("--device"));
}

}  // namespace
}  // namespace spillway
