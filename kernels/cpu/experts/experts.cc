#include <algorithm>
#include <atomic>
#include <vector>

#include "kernels/cpu/cpu_ops.h"
#include "kernels/cpu/matmul/task_scheduling.h"
#include "kernels/reference/scalar_math.h"

namespace spillway {
namespace {

constexpr int kMaxJobRows = 64;
constexpr size_t kLine = 64;

// Work is counted in bytes of weights, each read once for this many rows.
constexpr int kRowsPerRead = 4;
constexpr size_t kMinTaskWork = 24 * kKiB;

// The workspace has each thread's prepared rows, then hidden values as [slice][place][width].
size_t ThreadScratchBytes(const ExpertFormat& format, int choices) {
  const size_t row = std::max(PreparedRowBytes(format.gate_up()), PreparedRowBytes(format.down()));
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
    if (matmul.matrix.encoding.is_block() || (!task.is_down && op_.format.up_encoding)) {
      MultiplyBlocks(matmul, task);
    } else {
      if (const int key = 2 * task.job + task.is_down; prepared_[thread].key != key) {
        Prepare(matmul, task);
        prepared_[thread].key = key;
      }
      kernels_.multiply_tiled(matmul, task.tiles);
    }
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
    const auto tile_work = [bytes = matrix.offset(1, 0)](const ExpertJob& job) {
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
    return {matrix, job.record, job.rows, Scratch(thread), true, op_.activation, Hidden(job)};
  }

  void Prepare(const TiledMatMul& matmul, const ExpertTask& task) const {
    const ExpertJob& job = jobs_[task.job];
    for (int row = 0; row < job.rows; ++row) {
      if (task.is_down) {
        kernels_.prepare_tile_row(matmul, row, Hidden(job) + row * op_.format.width, DType::kF32);
        continue;
      }
      const size_t source = op_.place_rows[job.first_place + row];
      const auto* input = static_cast<const uint16_t*>(op_.input.data) + source * op_.input.stride;
      kernels_.prepare_tile_row(matmul, row, input, DType::kF16);
    }
  }

  // Decodes one output's weights at a time.
  void MultiplyBlocks(const TiledMatMul& matmul, const ExpertTask& task) const {
    const ExpertJob& job = jobs_[task.job];
    const size_t size = matmul.matrix.inputs;
    std::vector<float> inputs(job.rows * size);
    for (int row = 0; row < job.rows; ++row) {
      if (task.is_down) {
        std::copy_n(Hidden(job) + row * size, size, &inputs[row * size]);
        continue;
      }
      const size_t source = op_.place_rows[job.first_place + row];
      ToFloats(DType::kF16,
               static_cast<const uint16_t*>(op_.input.data) + source * op_.input.stride, size,
               &inputs[row * size]);
    }
    std::vector<float> weights(size);
    const auto multiply = [&](const TiledMatrix& matrix, const std::byte* strips, int output) {
      const Codebook& codebook = CodebookOf(matrix.encoding.block.encoding.codes);
      const uint32_t* grids = GridEntries().data();
      for (int k = 0; k < matrix.inputs; ++k) {
        weights[k] = BlockTiledWeight(matrix, strips, codebook, grids, output, k);
      }
      std::array<float, kMaxJobRows> sums{};
      for (int row = 0; row < job.rows; ++row) {
        sums[row] = static_cast<float>(reference::Dot(weights, &inputs[row * size]));
      }
      return sums;
    };
    const bool apart = op_.format.up_encoding.has_value();
    const int step = task.is_down || apart ? 1 : 2;
    const int end = std::min(matmul.matrix.outputs, task.tiles.end * kTileOutputs);
    for (int output = task.tiles.begin * kTileOutputs; output < end; output += step) {
      auto y = multiply(matmul.matrix, matmul.strips, output);
      if (!task.is_down) {
        const auto up = apart
                            ? multiply(op_.format.up(), job.record + op_.format.up_offset(), output)
                            : multiply(matmul.matrix, matmul.strips, output + 1);
        for (int row = 0; row < job.rows; ++row) {
          y[row] = static_cast<float>(reference::Activate(op_.activation, y[row]) * up[row]);
        }
      }
      for (int row = 0; row < job.rows; ++row) {
        matmul.output[(row * matmul.matrix.outputs + output) / step] = y[row];
      }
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
