#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/status.h"
#include "kernels/api/delta_net_op.h"
#include "kernels/api/expert_ops.h"
#include "kernels/api/matrix.h"
#include "kernels/api/ops.h"
#include "kernels/api/sample_op.h"

namespace spillway {

class Solver;

// Memory that is freed with its last owner. It must not outlive its device.
using Buffer = std::shared_ptr<std::byte>;

struct UploadOptions {
  // No input exceeds the largest float16, so the device may prefer it to bfloat16.
  bool input_fits_half = false;
  // Input rows arrive already arranged by the matrix's input_order, so no gather is needed.
  bool input_is_ordered = false;
  // EmbedOp will read rows of this matrix, which is dense or in a block format.
  bool is_embedding = false;
};

// A matrix repacked for one device. It keeps no reference to the host matrix.
class DeviceMatrix {
 public:
  DeviceMatrix(int outputs, int inputs, DType input_type)
      : outputs_(outputs), inputs_(inputs), input_type_(input_type) {}
  virtual ~DeviceMatrix() = default;

  [[nodiscard]] int outputs() const { return outputs_; }
  [[nodiscard]] int inputs() const { return inputs_; }
  [[nodiscard]] DType input_type() const { return input_type_; }
  [[nodiscard]] virtual size_t bytes() const = 0;

 private:
  int outputs_;
  int inputs_;
  DType input_type_;
};

// Reserved addresses that get memory on demand, so that growing moves nothing.
// Offsets and sizes are multiples of DeviceInfo::granule.
class AddressRange {
 public:
  virtual ~AddressRange() = default;

  [[nodiscard]] virtual std::byte* base() const = 0;
  // False if the device has no memory left. New memory is uninitialized.
  [[nodiscard]] virtual bool Map(size_t offset, size_t bytes) = 0;
  // Undoes exactly one earlier Map. No queued work may use the memory.
  virtual void Unmap(size_t offset, size_t bytes) = 0;
};

// A point in the device's queue that the host can wait for, like a CUDA event.
class Fence {
 public:
  virtual ~Fence() = default;
  // Returns once all work before the fence is done, with the first error in that work.
  virtual absl::Status Wait() = 0;
};

// One contiguous copy within a Transfer.
struct TransferPiece {
  std::byte* target = nullptr;
  const std::byte* host_source = nullptr;
  size_t bytes = 0;
};

// Host-to-device copies that overlap with the queue. Transfers run in the order they were started.
class Transfer : public Fence {
 public:
  // How long the copies took, once they are done. Never waits.
  [[nodiscard]] virtual std::optional<double> seconds() = 0;
};

// Recorded ops, queued again with one call.
class Graph {
 public:
  virtual ~Graph() = default;
  virtual void Launch() = 0;
};

enum class DeviceKind : uint8_t { kCpu, kDiscreteGpu, kIntegratedGpu };

struct DeviceInfo {
  DeviceKind kind = DeviceKind::kCpu;
  std::string name;     // "cpu (AMD EPYC 9654)", "cuda:0 (NVIDIA H100)"
  std::string kernels;  // "AVX-512 VNNI, 8 threads", "sm80 tier, cuBLAS for long prompts"
  size_t granule = 0;   // the unit in which an AddressRange maps memory
  // What a budget may take by default: the memory free at start-up, less headroom for a desktop.
  size_t usable_memory = 0;
  size_t total_memory = 0;

  [[nodiscard]] bool is_gpu() const { return kind != DeviceKind::kCpu; }
  // Whether queued work runs while the caller goes on, so that queueing a step ahead pays off.
  [[nodiscard]] bool is_asynchronous() const { return is_gpu(); }
  // The CPU and integrated GPUs use the host's RAM instead.
  [[nodiscard]] bool has_own_memory() const { return kind == DeviceKind::kDiscreteGpu; }
};

// One compute device with one in-order queue.
//
// Threads: the calls under "Loading" may run concurrently. All others come from one thread at a
// time. Queued calls report errors through the next fence.
class Device {
 public:
  virtual ~Device() = default;

  [[nodiscard]] virtual const DeviceInfo& info() const = 0;
  // Runs the quantizers' ops on the same queue. Null if the device does not have them.
  [[nodiscard]] virtual Solver* solver() { return nullptr; }

  // Loading. Running out of memory is ResourceExhausted. Allocations are 64-byte aligned.
  virtual absl::StatusOr<std::unique_ptr<DeviceMatrix>> Upload(const Matrix& matrix,
                                                               const UploadOptions& options) = 0;
  virtual absl::StatusOr<Buffer> UploadBytes(const void* source, size_t bytes) = 0;
  virtual absl::StatusOr<Buffer> AllocateBytes(size_t bytes) = 0;
  virtual absl::Status WriteBytes(void* target, const void* source, size_t bytes) = 0;
  // Page-locks these whole pages for as long as the result lives, which makes transfers fast. Null
  // if the driver refuses; transfers then still work, through its own buffers.
  virtual std::shared_ptr<void> Pin(std::byte* host_memory, size_t bytes) = 0;
  // Staging memory is host memory for the queued copies below. Ops can also read and write it.
  virtual absl::StatusOr<Buffer> AllocateStaging(size_t bytes) = 0;
  virtual absl::StatusOr<std::unique_ptr<AddressRange>> ReserveAddresses(size_t bytes) = 0;

  // The bytes of workspace that suffice for any op with at most this many rows and sequences.
  [[nodiscard]] virtual size_t MatMulWorkspace(const DeviceMatrix& matrix, int rows) const = 0;
  [[nodiscard]] virtual size_t AttentionWorkspace(const HeadShape& shape, int sequences) const = 0;
  [[nodiscard]] virtual size_t DeltaNetWorkspace(const DeltaShape& shape, int rows,
                                                 int sequences) const = 0;
  [[nodiscard]] virtual size_t ExpertsWorkspace(const ExpertFormat& format, int choices) const = 0;

  // Nothing in the queue may use the targets, until it has been told to Await the result.
  virtual std::shared_ptr<Transfer> StartTransfer(std::span<const TransferPiece> pieces) = 0;

  // Queued. Host memory must stay untouched until a later fence has passed.
  virtual void CopyIn(void* target, const void* host_source, size_t bytes) = 0;
  virtual void CopyOut(void* host_target, const void* source, size_t bytes) = 0;
  virtual void Copy(void* target, const void* source, size_t bytes) = 0;
  virtual void Run(const EmbedOp& op) = 0;
  virtual void Run(const NormOp& op) = 0;
  virtual void Run(const MatMulOp& op) = 0;
  virtual void Run(const GateOp& op) = 0;
  virtual void Run(const RopeKvOp& op) = 0;
  virtual void Run(const AttentionOp& op) = 0;
  virtual void Run(const StripGatesOp& op) = 0;
  virtual void Run(const ApplyGatesOp& op) = 0;
  virtual void Run(const DeltaNetOp& op) = 0;
  virtual void Run(const SampleOp& op) = 0;
  virtual void Run(const RouteOp& op) = 0;
  virtual void Run(const ExpertsOp& op) = 0;
  virtual void Run(const CombineOp& op) = 0;
  // A device may fuse the two ops of a pair. The matmul reads the norm's output, and must not
  // write the norm's input.
  virtual void RunPair(const NormOp& norm, const MatMulOp& matmul) {
    Run(norm);
    Run(matmul);
  }
  // The queries may stay unrotated in `qkv`. A copy must have been queued since the sequences'
  // earlier tokens were written to the cache.
  virtual void RunPair(const RopeKvOp& rope, const AttentionOp& attention) {
    Run(rope);
    Run(attention);
  }
  // Makes later work in the queue wait for the transfer. The host does not wait.
  virtual void Await(Transfer& transfer) = 0;
  virtual std::unique_ptr<Fence> InsertFence() = 0;

  // Records the ops that `queue_ops` runs, without running them. Null, with nothing run, where
  // the device has no graphs or no memory for one.
  virtual std::unique_ptr<Graph> Record(const std::function<void()>& queue_ops) = 0;
};

}  // namespace spillway
