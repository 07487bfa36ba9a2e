#include "kernels/cuda/cuda_device.h"

#include <algorithm>
#include <bitset>
#include <semaphore>
#include <utility>

#include "kernels/cuda/attention/kernels.h"
#include "kernels/cuda/card.h"
#include "kernels/cuda/card_memory.h"
#include "kernels/cuda/copy_stream.h"
#include "kernels/cuda/delta_net/kernels.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/experts/kernels.h"
#include "kernels/cuda/matmul/cuda_matrix.h"
#include "kernels/cuda/matmul/kernels.h"
#include "kernels/cuda/matmul/matmul.h"
#include "kernels/cuda/memory.h"
#include "kernels/cuda/queue.h"
#include "kernels/cuda/small_ops/kernels.h"
#include "kernels/cuda/solver/cuda_solver.h"
#include "kernels/cuda/tier.h"

namespace spillway::cuda {
namespace {

// An upload holds a second copy of its matrix on the card while repacking it, unless the matrix is
// in a block format.
constexpr int kConcurrentUploads = 3;

EmbeddingTable TableOf(const DeviceMatrix* matrix) {
  if (matrix == nullptr) return {};
  const auto& held = static_cast<const CudaMatrix&>(*matrix);
  return {held.tiled(), held.plain(), CodebookOf(held.tiled().encoding.block.encoding.codes)};
}

absl::Status PreloadKernels(const LaunchContext& context) {
  std::vector preloads = {
      PreloadRowOps,      PreloadSample,         PreloadRouting,           PreloadMatMuls,
      PreloadPlainMatMul, PreloadPlainAttention, PreloadPortableAttention, PreloadAttentionGates,
      PreloadDeltaDecode, PreloadDeltaRows,      PreloadDeltaChunks,       PreloadDeltaScan};
  if (context.cores != Cores::kPortable)
    preloads.insert(preloads.end(), {PreloadPrefillAttention, PreloadDecodeAttention});
  for (const auto preload : preloads) {
    SPILLWAY_RETURN_IF_ERROR(ToStatus(preload(context), "load its kernels"));
  }
  return absl::OkStatus();
}

class CudaDevice final : public Device {
 public:
  absl::Status Start(const Card& card, const Tier& tier, bool use_cublas) {
    card_ = card.index;
    SPILLWAY_ASSIGN_OR_RETURN(info_.granule, MappingGranule(card_));
    SPILLWAY_ASSIGN_OR_RETURN(queue_, Queue::Create(card_));
    SPILLWAY_ASSIGN_OR_RETURN(copy_stream_, CopyStream::Create());
    const std::vector<uint32_t> zeros(kCounterCount);
    SPILLWAY_ASSIGN_OR_RETURN(counters_,
                              UploadBytes(zeros.data(), zeros.size() * sizeof(uint32_t)));
    context_ =
        ContextFor(card, tier, queue_->stream(), reinterpret_cast<uint32_t*>(counters_.get()));
    SPILLWAY_ASSIGN_OR_RETURN(attention_splits_, AllocateBytes(PrefillSplitBytes(context_)));
    context_.attention_splits = reinterpret_cast<float*>(attention_splits_.get());
    SPILLWAY_ASSIGN_OR_RETURN(grids_,
                              UploadBytes(GridEntries().data(), GridEntries().size_bytes()));
    context_.grids = reinterpret_cast<const uint32_t*>(grids_.get());
    SPILLWAY_RETURN_IF_ERROR(PreloadKernels(context_));
    if (use_cublas && tier.cores == Cores::kSm80) cublas_ = Cublas::Open(context_.stream);

    CardMemory memory{.integrated = card.integrated};
    SPILLWAY_RETURN_IF_ERROR(
        ToStatus(cudaMemGetInfo(&memory.free, &memory.total), "report its memory"));
    DescribeCardMemory(memory, info_);
    info_.name = fmt::format("cuda:{} ({})", card_, card.name);
    info_.kernels = fmt::format("{} tier{}", tier.name, cublas_ ? ", cuBLAS for long prompts" : "");
    return absl::OkStatus();
  }

  [[nodiscard]] const DeviceInfo& info() const override { return info_; }

  // The solver is made at first use, so that a server never loads its kernels.
  [[nodiscard]] Solver* solver() override {
    if (solver_ == nullptr) solver_ = MakeCudaSolver(context_, *queue_, cublas_.get());
    return solver_.get();
  }

  absl::StatusOr<std::unique_ptr<DeviceMatrix>> Upload(const Matrix& matrix,
                                                       const UploadOptions& options) override {
    queue_->SelectCard();
    if (std::holds_alternative<BlockMatrix>(matrix)) return CudaMatrix::Upload(matrix, options);
    upload_permits_.acquire();
    auto uploaded = CudaMatrix::Upload(matrix, options);
    upload_permits_.release();
    return uploaded;
  }

  absl::StatusOr<Buffer> UploadBytes(const void* source, size_t bytes) override {
    queue_->SelectCard();
    SPILLWAY_ASSIGN_OR_RETURN(Buffer buffer, AllocateOnDevice(bytes));
    SPILLWAY_RETURN_IF_ERROR(CopyToDevice(buffer.get(), source, bytes));
    return buffer;
  }

  absl::StatusOr<Buffer> AllocateBytes(size_t bytes) override {
    queue_->SelectCard();
    return AllocateOnDevice(bytes);
  }

  absl::Status WriteBytes(void* target, const void* source, size_t bytes) override {
    queue_->SelectCard();
    return CopyToDevice(target, source, bytes);
  }

  std::shared_ptr<void> Pin(std::byte* host_memory, size_t bytes) override {
    queue_->SelectCard();
    return PinHostMemory(host_memory, bytes);
  }

  absl::StatusOr<Buffer> AllocateStaging(size_t bytes) override {
    queue_->SelectCard();
    return AllocatePinned(bytes);
  }

  absl::StatusOr<std::unique_ptr<AddressRange>> ReserveAddresses(size_t bytes) override {
    queue_->SelectCard();
    return ReserveDeviceAddresses(card_, RoundUp(bytes, info_.granule));
  }

  [[nodiscard]] size_t MatMulWorkspace(const DeviceMatrix& matrix, int rows) const override {
    const auto& held = static_cast<const CudaMatrix&>(matrix);
    if (!held.is_tiled()) return 0;
    return std::max(MatMulWorkspaceBytes(context_, held.tiled(), rows),
                    UsesSlabs(held, rows) ? SlabWorkspace(held.tiled(), rows) : 0);
  }

  [[nodiscard]] size_t AttentionWorkspace(const HeadShape& shape, int sequences) const override {
    return DecodeAttentionWorkspace(context_, shape, sequences);
  }

  [[nodiscard]] size_t DeltaNetWorkspace(const DeltaShape& shape, int rows,
                                         int /*sequences*/) const override {
    return DeltaWorkspaceBytes(shape, rows);
  }

  [[nodiscard]] size_t ExpertsWorkspace(const ExpertFormat& format, int choices) const override {
    return ExpertsWorkspaceBytes(format, choices);
  }

  std::shared_ptr<Transfer> StartTransfer(std::span<const TransferPiece> pieces) override {
    queue_->SelectCard();
    return copy_stream_->Start(pieces);
  }
  void Await(Transfer& transfer) override {
    queue_->KeepError(CopyStream::MakeStreamWait(Context().stream, transfer));
  }

  void CopyIn(void* target, const void* host_source, size_t bytes) override {
    QueueCopy(target, host_source, bytes, cudaMemcpyHostToDevice);
  }
  void CopyOut(void* host_target, const void* source, size_t bytes) override {
    QueueCopy(host_target, source, bytes, cudaMemcpyDeviceToHost);
  }
  void Copy(void* target, const void* source, size_t bytes) override {
    QueueCopy(target, source, bytes, cudaMemcpyDeviceToDevice);
  }

  void Run(const EmbedOp& op) override {
    queue_->KeepError(
        RunEmbed(Context(), op, op.table->inputs(), TableOf(op.table), TableOf(op.position_table)));
  }
  void Run(const NormOp& op) override { queue_->KeepError(RunNorm(Context(), op)); }
  void Run(const GateOp& op) override { queue_->KeepError(RunGate(Context(), op)); }
  void Run(const RopeKvOp& op) override { queue_->KeepError(RunRopeKv(Context(), op)); }
  void Run(const SampleOp& op) override { queue_->KeepError(RunSample(Context(), op)); }
  void Run(const RouteOp& op) override { queue_->KeepError(RunRoute(Context(), op)); }
  void Run(const ExpertsOp& op) override {
    for (const TiledMatrix& matrix : {op.format.gate_up(), op.format.up(), op.format.down()})
      LoadKernelsFor(matrix);
    queue_->KeepError(RunExperts(Context(), op));
  }
  void Run(const CombineOp& op) override { queue_->KeepError(RunCombine(Context(), op)); }
  void Run(const MatMulOp& op) override { queue_->KeepError(Multiply(op)); }
  void Run(const AttentionOp& op) override { queue_->KeepError(RunAttention(Context(), op)); }
  void Run(const StripGatesOp& op) override { queue_->KeepError(RunStripGates(Context(), op)); }
  void Run(const ApplyGatesOp& op) override { queue_->KeepError(RunApplyGates(Context(), op)); }
  void Run(const DeltaNetOp& op) override { queue_->KeepError(RunDeltaNet(Context(), op)); }

  void RunPair(const NormOp& norm, const MatMulOp& matmul) override {
    const auto& matrix = static_cast<const CudaMatrix&>(*matmul.matrix);
    const bool follows = std::exchange(fused_pair_leads_, false);
    if (IsFastRmsNorm(norm) && matrix.is_tiled() &&
        MatMulFusesNorm(context_, matrix.tiled(), matmul.rows)) {
      LoadKernelsFor(matrix.tiled());
      queue_->KeepError(RunMatMul(Context(), matrix.tiled(), matmul, norm, follows));
      fused_pair_leads_ = matmul.leads_side_by_side;
    } else {
      Device::RunPair(norm, matmul);
    }
  }

  void RunPair(const RopeKvOp& rope, const AttentionOp& attention) override {
    if (DecodeAttentionFusesRope(context_, rope, attention)) {
      queue_->KeepError(RunDecodeAttention(Context(), attention, rope));
    } else {
      Device::RunPair(rope, attention);
    }
  }

  std::unique_ptr<Fence> InsertFence() override { return queue_->InsertFence(); }
  std::unique_ptr<Graph> Record(const std::function<void()>& queue_ops) override {
    return queue_->Record(queue_ops);
  }

 private:
  const LaunchContext& Context() {
    queue_->SelectCard();
    return context_;
  }

  void LoadKernelsFor(const TiledMatrix& matrix) {
    if (!matrix.encoding.is_block()) return;
    const auto kind = static_cast<size_t>(KindOf(matrix.encoding.block.encoding));
    auto loaded = loaded_block_kernels_[2 * kind + (matrix.dtype == DType::kF16 ? 0 : 1)];
    if (loaded) return;
    const cudaError_t error = PreloadMatMulsFor(Context(), matrix);
    queue_->KeepError(error);
    loaded = error == cudaSuccess;
  }

  [[nodiscard]] bool UsesSlabs(const CudaMatrix& matrix, int rows) const {
    return cublas_ != nullptr && SlabsPayOff(context_, matrix.tiled(), rows);
  }

  void QueueCopy(void* target, const void* source, size_t bytes, cudaMemcpyKind kind) {
    queue_->KeepError(cudaMemcpyAsync(target, source, bytes, kind, Context().stream));
  }

  cudaError_t Multiply(const MatMulOp& op) {
    const auto& matrix = static_cast<const CudaMatrix&>(*op.matrix);
    if (!matrix.is_tiled()) return RunPlainMatMul(Context(), matrix.plain(), op);
    LoadKernelsFor(matrix.tiled());
    // cuBLAS may allocate, which stream capture forbids.
    if (UsesSlabs(matrix, op.rows) && !queue_->recording()) {
      const cudaError_t error = RunSlabMatMul(Context(), *cublas_, matrix.tiled(), op);
      if (error != cudaErrorNotSupported) return error;
    }
    return RunMatMul(Context(), matrix.tiled(), op);
  }

  int card_ = 0;
  DeviceInfo info_;
  std::unique_ptr<Queue> queue_;
  std::unique_ptr<CopyStream> copy_stream_;
  Buffer counters_;
  Buffer attention_splits_;
  Buffer grids_;
  std::bitset<2 * kBlockKinds> loaded_block_kernels_;  // for each kind and dtype
  LaunchContext context_;
  bool fused_pair_leads_ = false;  // the last pair was one kernel, and leads_side_by_side
  std::unique_ptr<Cublas> cublas_;
  std::unique_ptr<Solver> solver_;
  std::counting_semaphore<kConcurrentUploads> upload_permits_{kConcurrentUploads};
};

}  // namespace
}  // namespace spillway::cuda

namespace spillway {

absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(const CudaOptions& options) {
  SPILLWAY_ASSIGN_OR_RETURN(const cuda::Card card, cuda::OpenCard(options.index));
  SPILLWAY_ASSIGN_OR_RETURN(const cuda::Tier tier, cuda::ChooseTier(options.tier, card));
  auto device = std::make_unique<cuda::CudaDevice>();
  SPILLWAY_RETURN_IF_ERROR(device->Start(card, tier, options.use_cublas));
  return device;
}

}  // namespace spillway
