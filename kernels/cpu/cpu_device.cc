#include "kernels/cpu/cpu_device.h"

#include <algorithm>

#include "base/host_limits.h"
#include "kernels/cpu/cpu_ops.h"
#include "kernels/cpu/processor.h"
#include "kernels/cpu/solver/cpu_solver.h"
#include "kernels/reference/host_device.h"
#include "kernels/reference/reference_ops.h"

namespace spillway {
namespace {

constexpr int kMaxThreads = 1024;

std::string DeviceName() {
  const std::string processor = ProcessorName();
  return processor.empty() ? "cpu" : fmt::format("cpu ({})", processor);
}

const PackedMatrix& AsPacked(const DeviceMatrix& matrix) {
  return static_cast<const PackedMatrix&>(matrix);
}

void EmbedRow(const EmbedOp& op, int row) {
  const int width = op.table->inputs();
  float* output = op.output + static_cast<size_t>(row) * width;
  const int32_t entry = op.tokens[row];
  std::fill_n(output, width, 0.0F);
  AsPacked(*op.table).AddRow(entry < 0 ? op.slot_tokens[~entry] : entry, output);
  for (int i = 0; i < width; ++i) output[i] *= op.scale;
  if (op.position_table != nullptr) AsPacked(*op.position_table).AddRow(op.positions[row], output);
}

class CpuDevice final : public HostDevice {
 public:
  CpuDevice(const KernelSet& kernels, std::unique_ptr<ThreadPool> pool, const CpuOptions& options)
      : HostDevice(DeviceName(), fmt::format("{}, {} thread{}", kernels.name, pool->threads(),
                                             pool->threads() == 1 ? "" : "s")),
        kernels_(kernels),
        pool_(std::move(pool)),
        solver_(MakeCpuSolver(options.instruction_set, *pool_)),
        min_weights_for_byte_inputs_(options.min_weights_for_byte_inputs) {}

  [[nodiscard]] Solver* solver() override { return solver_.get(); }

  absl::StatusOr<std::unique_ptr<DeviceMatrix>> Upload(const Matrix& matrix,
                                                       const UploadOptions& options) override {
    const size_t weights = static_cast<size_t>(OutputsOf(matrix)) * InputsOf(matrix);
    return PackMatrix(matrix, options, kernels_.panel_width,
                      weights >= min_weights_for_byte_inputs_ ? kernels_.block_panels.byte_dots
                                                              : ByteDots::kUnused);
  }

  [[nodiscard]] size_t MatMulWorkspace(const DeviceMatrix& matrix, int rows) const override {
    return rows * PreparedRowBytes(AsPacked(matrix));
  }

  [[nodiscard]] size_t AttentionWorkspace(const HeadShape& shape,
                                          int /*sequences*/) const override {
    return AttentionWorkspaceBytes(shape, pool_->threads());
  }

  [[nodiscard]] size_t DeltaNetWorkspace(const DeltaShape& shape, int /*rows*/,
                                         int /*sequences*/) const override {
    return DeltaNetWorkspaceBytes(shape, pool_->threads());
  }

  [[nodiscard]] size_t ExpertsWorkspace(const ExpertFormat& format, int choices) const override {
    return ExpertsWorkspaceBytes(format, choices, pool_->threads());
  }

  void Run(const EmbedOp& op) override {
    pool_->ForEachRow(op.rows, op.table->inputs(), [&](int row) { EmbedRow(op, row); });
  }

  void Run(const NormOp& op) override {
    pool_->ForEachRow(op.rows, op.width, [&](int row) { kernels_.norm_row(op, row); });
  }

  void Run(const MatMulOp& op) override { RunMatMul(kernels_, *pool_, op); }

  void Run(const GateOp& op) override {
    pool_->ForEachRow(op.rows, op.width, [&](int row) { kernels_.gate_row(op, row); });
  }

  void Run(const RopeKvOp& op) override {
    const int width = (op.shape.heads + 2 * op.shape.kv_heads) * op.shape.head_dim;
    pool_->ForEachRow(op.rows, width, [&](int row) { kernels_.rope_row(op, row); });
  }

  void Run(const AttentionOp& op) override { RunAttention(kernels_, *pool_, op); }

  void Run(const StripGatesOp& op) override {
    const int queries = op.shape.heads * op.shape.head_dim;
    const size_t width = queries + 2 * op.shape.kv_heads * op.shape.head_dim;
    pool_->ForEachRow(op.rows, width, [&](int row) {
      reference::StripGates(
          {1, op.shape, op.projected + row * (width + queries), op.qkv + row * width});
    });
  }

  void Run(const ApplyGatesOp& op) override {
    pool_->ForEachRow(op.rows, op.shape.heads * op.shape.head_dim,
                      [&](int row) { kernels_.apply_gates_row(op, row); });
  }

  void Run(const DeltaNetOp& op) override { RunDeltaNet(kernels_, *pool_, op); }

  void Run(const SampleOp& op) override {
    pool_->ForEachRow(op.rows, op.vocab_size, [&](int row) { SampleOneRow(kernels_, op, row); });
  }

  void Run(const RouteOp& op) override {
    pool_->ForEachRow(op.rows, op.experts, [&](int row) { RouteOneRow(kernels_, op, row); });
    reference::PublishChoices(op);
  }

  void Run(const ExpertsOp& op) override { RunExperts(kernels_, *pool_, op); }

  void Run(const CombineOp& op) override {
    pool_->ForEachRow(op.rows, op.width, [&](int row) { kernels_.combine_row(op, row); });
  }

 private:
  const KernelSet& kernels_;
  std::unique_ptr<ThreadPool> pool_;
  std::unique_ptr<Solver> solver_;
  size_t min_weights_for_byte_inputs_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> OpenCpuDevice(const CpuOptions& options) {
  if (options.threads < 0 || options.threads > kMaxThreads) {
    return InvalidArgument("cannot run on {} threads; give --threads a number from 1 to {}",
                           options.threads, kMaxThreads);
  }
  const KernelSet* kernels =
      options.instruction_set ? KernelsFor(*options.instruction_set) : &BestKernels();
  if (kernels == nullptr) {
    return absl::FailedPreconditionError(
        "this processor lacks the instruction set asked for; leave the choice to the device");
  }
  SPILLWAY_ASSIGN_OR_RETURN(
      auto pool, ThreadPool::Start(options.threads > 0 ? options.threads : DefaultThreadCount()));
  return std::make_unique<CpuDevice>(*kernels, std::move(pool), options);
}

}  // namespace spillway
