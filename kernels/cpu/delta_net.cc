#include "kernels/cpu/cpu_ops.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace spillway {
namespace {

// Entries of a state that are not written again decay into subnormal numbers, on which x86 is slow.
class SubnormalsAsZero {
#if defined(__x86_64__)
 public:
  SubnormalsAsZero() { _mm_setcsr(saved_ | kFlushResults | kFlushInputs); }
  SubnormalsAsZero(const SubnormalsAsZero&) = delete;
  SubnormalsAsZero& operator=(const SubnormalsAsZero&) = delete;
  ~SubnormalsAsZero() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushResults = 0x8000;
  static constexpr unsigned kFlushInputs = 0x40;

  unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace

size_t DeltaNetWorkspaceBytes(const DeltaShape& shape, int threads) {
  return DeltaScratchFloats(shape) * threads * sizeof(float);
}

void RunDeltaNet(const KernelSet& kernels, ThreadPool& pool, const DeltaNetOp& op) {
  const int heads = op.shape.value_heads;
  pool.Run(op.sequence_count * heads, [&](int index, int thread) {
    [[maybe_unused]] const SubnormalsAsZero flushing;
    // The long sequences come last in the op, and are started first.
    const DeltaTask task(op, op.sequence_count - 1 - index / heads);
    float* scratch = static_cast<float*>(op.workspace) + thread * DeltaScratchFloats(op.shape);
    kernels.advance_delta_head(task, index % heads, scratch);
  });
  pool.ForEachRow(op.sequence_count, op.shape.conv_channels(),
                  [&](int index) { DeltaTask(op, index).SaveConvInputs(); });
}

}  // namespace spillway
