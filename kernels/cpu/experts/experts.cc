#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "kernels/cpu/cpu_ops.h"
#include "kernels/cpu/matmul/task_scheduling.h"

namespace spillway {
namespace {

constexpr int kMaxJobRows = 64;
static_assert(kMaxJobRows <= kMaxBandRows);
constexpr size_t kLine = 64;

// Work is counted in bytes of weights, each read once for this many rows.
constexpr int kRowsPerRead = 4;
constexpr size_t kMinTaskWork = 24 * kKiB;

// The workspace has each thread's prepared rows, then hidden values as [slice][place][width].
size_t ThreadScratchBytes(const ExpertFormat& format, int choices) {
  const size_t up = format.up_encoding ? PreparedRowBytes(format.up()) : 0;
  const size_t row =
      std::max(PreparedRowBytes(format.gate_up()) + up, PreparedRowBytes(format.down()));
  return RoundUp(row * std::min(choices, kMaxJobRows), 2 * kLine);
}

struct ExpertTask {
  int job;
  bool is_down;
  Interval tiles;
};

// All of gate_up's tasks come before down's in one round of the pool. A task of down waits only for
// its own job's gate_up, and prefetches its weights meanwhile, so the memory bus never idles.
class ExpertsRun {
 public:
  ExpertsRun(const KernelSet& kernels, const ExpertsOp& op, int threads)
      : kernels_(kernels),
        op_(op),
        jobs_(op.routed_jobs == nullptr ? op.jobs : std::span(op.routed_jobs, op.routed_job_count)),
        scratch_bytes_(ThreadScratchBytes(op.format, op.choices)),
        gate_up_tiles_(op.format.gate_up().tiles()),
        finished_tiles_(jobs_.size()),
        prepared_(threads) {
    tasks_.reserve(8 * prepared_.size() + 2 * jobs_.size());
    AddTasks(false);
    AddTasks(true);
  }

  [[nodiscard]] int tasks() const { return static_cast<int>(tasks_.size()); }

  void RunTask(int index, int thread) {
    const ExpertTask& task = tasks_[index];
    const TiledMatMul matmul = MatMulOf(task, thread);
    const std::span weights(matmul.strips + matmul.matrix.offset(task.tiles.begin, 0),
                            matmul.matrix.offset(task.tiles.end - task.tiles.begin, 0));
    PrefetchWhileWaiting(weights, [&] {
      return !task.is_down || finished_tiles_[task.job].count == gate_up_tiles_;
    });
    const int key = 2 * task.job + task.is_down;
    const bool is_prepared = std::exchange(prepared_[thread].key, key) == key;
    const auto multiply = [&](const TiledMatMul& by) {
      if (!is_prepared) Prepare(by, task);
      kernels_.For(by.matrix).multiply(by, task.tiles);
    };
    multiply(matmul);
    if (!task.is_down && op_.format.up_encoding) multiply(UpAfter(matmul));
    if (!task.is_down) finished_tiles_[task.job].count += task.tiles.end - task.tiles.begin;
  }

 private:
  struct alignas(kLine) TileCount {
    std::atomic<int> count = 0;
  };
  struct alignas(kLine) PreparedRows {
    int key = -1;
  };

  // Tasks shrink with the work that is left, so that reads are long at first and the threads finish
  // together.
  void AddTasks(bool is_down) {
    const TiledMatrix matrix = is_down ? op_.format.down() : op_.format.gate_up();
    const auto tile_work = [bytes = matrix.tile_bytes()](const ExpertJob& job) {
      return bytes * CeilDiv<int>(job.rows, kRowsPerRead);
    };
    size_t left = 0;
    for (const ExpertJob& job : jobs_) left += matrix.tiles() * tile_work(job);
    for (int job = 0; job < std::ssize(jobs_); ++job) {
      const size_t work = tile_work(jobs_[job]);
      for (int tile = 0; work > 0 && tile < matrix.tiles();) {
        const size_t share = std::max(left / (2 * prepared_.size()), kMinTaskWork + work - 1);
        const auto count = static_cast<int>(std::min<size_t>(share / work, matrix.tiles() - tile));
        tasks_.push_back({job, is_down, {tile, tile + count}});
        tile += count;
        left -= count * work;
      }
    }
  }

  [[nodiscard]] std::byte* Scratch(size_t thread) const {
    return static_cast<std::byte*>(op_.workspace) + thread * scratch_bytes_;
  }

  [[nodiscard]] size_t FirstOutputRow(const ExpertJob& job) const {
    return static_cast<size_t>(job.slice) * op_.choices + job.first_place;
  }

  [[nodiscard]] float* Hidden(const ExpertJob& job) const {
    return reinterpret_cast<float*>(Scratch(prepared_.size())) +
           FirstOutputRow(job) * op_.format.width;
  }

  [[nodiscard]] TiledMatMul MatMulOf(const ExpertTask& task, int thread) const {
    const ExpertFormat& format = op_.format;
    const ExpertJob& job = jobs_[task.job];
    if (task.is_down) {
      return {.matrix = format.down(),
              .strips = job.record + format.down_offset(),
              .rows = job.rows,
              .prepared = Scratch(thread),
              .output = op_.outputs + FirstOutputRow(job) * format.hidden_size};
    }
    TiledMatrix matrix = format.gate_up();
    if (format.has_input_order) {
      matrix.gather = reinterpret_cast<const int32_t*>(job.record + format.order_offset());
    }
    const bool gated = !format.up_encoding;
    return {matrix, job.record, job.rows, Scratch(thread), gated, op_.activation, Hidden(job)};
  }

  // Where gate and up are apart, a task does the same tiles of both.
  [[nodiscard]] TiledMatMul UpAfter(const TiledMatMul& gate) const {
    TiledMatMul up = gate;
    up.matrix = op_.format.up();
    up.matrix.gather = gate.matrix.gather;
    up.strips += op_.format.up_offset();
    up.prepared =
        static_cast<std::byte*>(gate.prepared) + gate.rows * PreparedRowBytes(gate.matrix);
    up.output_has_gates = true;
    return up;
  }

  void Prepare(const TiledMatMul& matmul, const ExpertTask& task) const {
    const ExpertJob& job = jobs_[task.job];
    const auto prepare_row = kernels_.For(matmul.matrix).prepare_row;
    for (int row = 0; row < job.rows; ++row) {
      if (task.is_down) {
        prepare_row(matmul, row, Hidden(job) + row * op_.format.width, DType::kF32);
        continue;
      }
      const size_t source = op_.place_rows[job.first_place + row];
      const auto* input = static_cast<const uint16_t*>(op_.input.data) + source * op_.input.stride;
      prepare_row(matmul, row, input, DType::kF16);
    }
  }

  const KernelSet& kernels_;
  const ExpertsOp& op_;
  std::span<const ExpertJob> jobs_;
  size_t scratch_bytes_;
  int gate_up_tiles_;
  std::vector<ExpertTask> tasks_;
  std::vector<TileCount> finished_tiles_;  // of each job's gate_up
  std::vector<PreparedRows> prepared_;     // what each thread's scratch holds
};

}  // namespace

size_t ExpertsWorkspaceBytes(const ExpertFormat& format, int choices, int threads) {
  return threads * ThreadScratchBytes(format, choices) +
         sizeof(float) * format.slices * choices * format.width;
}

void RunExperts(const KernelSet& kernels, ThreadPool& pool, const ExpertsOp& op) {
  SPILLWAY_CHECK(op.input.dtype == DType::kF16 && op.job_rows <= kMaxJobRows);
  ExpertsRun run(kernels, op, pool.threads());
  pool.Run(run.tasks(), [&](int index, int thread) { run.RunTask(index, thread); });
}

}  // namespace spillway
