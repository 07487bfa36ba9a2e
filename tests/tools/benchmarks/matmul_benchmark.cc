// Times matmuls with weights that are never in the L2 cache, and prints CSV.
// usage: matmul_benchmark TIER layer|chosen|all ROWS,ROWS,... TYPE:INPUTSxOUTPUTS...
//
// `layer` times the shapes one after the other, `chosen` each alone, and `all` each under every
// tiling: the data behind the rules that choose one. `all` also checks that the results agree.
// One layer of Qwen2-7B is 4:3584x4608 4:3584x3584 4:3584x37888 4:18944x3584. A type is a number
// of bits or the name of a block format, such as Q4_K. A final b makes the inputs bfloat16.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>
#include <sstream>

#include "engine/formats/block_types.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/matmul/matmul.h"
#include "kernels/cuda/memory.h"
#include "kernels/cuda/queue.h"
#include "kernels/cuda/tier.h"
#include "tests/tools/benchmarks/matmul_variants.h"

namespace spillway::cuda {
namespace {

// Copies of the matrices are used in turn until this much has been read.
constexpr size_t kRotatedBytes = 256 * kMiB;
constexpr size_t kWeightBytes = 2048 * kMiB;
constexpr size_t kBufferBytes = 1024 * kMiB;
constexpr int kMaxCopies = 64;

// Every 16 bits are a small number, whether they are read as a weight, a scale or an input.
absl::StatusOr<Buffer> SmallRandomValues(size_t bytes) {
  std::vector<uint32_t> words(kMiB);
  std::mt19937 random(1);
  for (uint32_t& word : words) word = (random() & 0x8FFF8FFFU) | 0x20002000U;
  const size_t piece = words.size() * sizeof(uint32_t);
  SPILLWAY_ASSIGN_OR_RETURN(Buffer buffer, AllocateOnDevice(RoundUp(bytes, piece)));
  for (size_t offset = 0; offset < bytes; offset += piece) {
    SPILLWAY_RETURN_IF_ERROR(CopyToDevice(buffer.get() + offset, words.data(), piece));
  }
  return buffer;
}

absl::StatusOr<TiledMatrix> ParseShape(const std::string& shape) {
  TiledMatrix matrix;
  std::istringstream fields(shape);
  std::string type;
  char separator = 0;
  std::getline(fields, type, ':') >> matrix.inputs >> separator >> matrix.outputs;
  if (const auto* block = std::ranges::find(kBlockTypes, type, &BlockType::name);
      block != kBlockTypes.end()) {
    matrix.encoding = TileEncodingOf(block->encoding);
  } else {
    std::istringstream(type) >> matrix.encoding.bits;
    if (matrix.encoding.bits > 0) matrix.encoding.set_inputs = matrix.strip_inputs();
  }
  if (matrix.outputs <= 0 || matrix.encoding.bits <= 0)
    return InvalidArgument("'{}' is no shape; write it like 4:3584x4608", shape);
  if (shape.ends_with('b')) matrix.dtype = DType::kBF16;
  return matrix;
}

class Benchmark {
 public:
  absl::Status Start(const std::string& tier_name, std::span<const TiledMatrix> matrices) {
    SPILLWAY_ASSIGN_OR_RETURN(const Card card, OpenCard(0));
    SPILLWAY_ASSIGN_OR_RETURN(const Tier tier, ChooseTier(tier_name, card));
    SPILLWAY_ASSIGN_OR_RETURN(queue_, Queue::Create(0));
    const std::vector<uint32_t> zeros(kCounterCount);
    SPILLWAY_ASSIGN_OR_RETURN(counters_, AllocateOnDevice(zeros.size() * 4));
    SPILLWAY_RETURN_IF_ERROR(CopyToDevice(counters_.get(), zeros.data(), zeros.size() * 4));
    SPILLWAY_ASSIGN_OR_RETURN(weights_, SmallRandomValues(kWeightBytes));
    SPILLWAY_ASSIGN_OR_RETURN(inputs_, SmallRandomValues(kBufferBytes / 4));
    SPILLWAY_ASSIGN_OR_RETURN(outputs_, AllocateOnDevice(2 * kBufferBytes));
    context_ =
        ContextFor(card, tier, queue_->stream(), reinterpret_cast<uint32_t*>(counters_.get()));
    if (tier.cores == Cores::kSm80) cublas_ = Cublas::Open(context_.stream);
    // Random codes can index past their grid.
    std::vector<uint32_t> grids(GridEntries().begin(), GridEntries().end());
    grids.resize(2 * grids.size());
    SPILLWAY_ASSIGN_OR_RETURN(grids_, AllocateOnDevice(grids.size() * 4));
    SPILLWAY_RETURN_IF_ERROR(CopyToDevice(grids_.get(), grids.data(), grids.size() * 4));
    context_.grids = reinterpret_cast<const uint32_t*>(grids_.get());
    for (const TiledMatrix& matrix : matrices)
      SPILLWAY_RETURN_IF_ERROR(ToStatus(PreloadMatMulsFor(context_, matrix), "load its kernels"));
    return absl::OkStatus();
  }

  absl::Status TimeChosen(const std::string& name, const std::vector<TiledMatrix>& matrices,
                          int rows) {
    const auto uses_slabs = [&](const TiledMatrix& matrix) {
      return cublas_ != nullptr && SlabsPayOff(context_, matrix, rows);
    };
    const auto run = [&](const TiledMatrix& matrix, const MatMulOp& op) {
      return uses_slabs(matrix) ? RunSlabMatMul(context_, *cublas_, matrix, op)
                                : RunMatMul(context_, matrix, op);
    };
    // As in the engine, cuBLAS stays out of graphs.
    SPILLWAY_ASSIGN_OR_RETURN(
        const double time,
        Microseconds(matrices, rows, run, std::ranges::none_of(matrices, uses_slabs)));
    fmt::print("{},{},chosen,{:.2f}\n", name, rows, time);
    return absl::OkStatus();
  }

  absl::Status TimeVariants(const std::string& name, const TiledMatrix& matrix, int rows) {
    std::vector<float> expected;
    for (const MatMulVariant& variant : MatMulVariants(context_, matrix, rows)) {
      SPILLWAY_ASSIGN_OR_RETURN(const double time, Microseconds({matrix}, rows, variant.run, true));
      SPILLWAY_ASSIGN_OR_RETURN(const std::vector<float> sums, TakeLastRow(matrix, rows));
      if (expected.empty()) expected = sums;
      // Some kernels round each weight to 16 bits, and others do not.
      const float allowed =
          (matrix.dtype == DType::kF16 ? 0x1p-10F : 0x1p-7F) * std::ranges::max(expected);
      const bool agrees = std::ranges::equal(sums, expected, [&](float left, float right) {
        return std::abs(left - right) <= allowed;
      });
      fmt::print("{},{},{},{:.2f}{}\n", name, rows, variant.name, time, agrees ? "" : ",wrong");
    }
    return absl::OkStatus();
  }

 private:
  absl::StatusOr<double> Microseconds(const std::vector<TiledMatrix>& matrices, int rows,
                                      const MatMulRunner& run, bool in_graph) {
    size_t bytes = 0;
    for (const TiledMatrix& matrix : matrices) bytes += matrix.bytes();
    if (kRotatedBytes + bytes > kWeightBytes) return InvalidArgument("the shapes are too large");
    const size_t copies = std::min<size_t>(CeilDiv(kRotatedBytes, bytes), kMaxCopies);
    const auto queue_all = [&] {
      std::byte* strips = weights_.get();
      for (size_t i = 0; i < copies * matrices.size(); ++i) {
        TiledMatrix matrix = matrices[i % matrices.size()];
        matrix.strips = std::exchange(strips, strips + matrix.bytes());
        queue_->KeepError(run(matrix, {.rows = rows,
                                       .input = {inputs_.get(), matrix.dtype, matrix.inputs},
                                       .output = {outputs_.get(), DType::kF32, matrix.outputs},
                                       .workspace = outputs_.get() + kBufferBytes}));
      }
    };
    const std::unique_ptr<Graph> graph = in_graph ? queue_->Record(queue_all) : nullptr;
    if (in_graph && graph == nullptr)
      return absl::InternalError("the matmul could not be recorded");
    const auto launch = [&] { in_graph ? graph->Launch() : queue_all(); };
    launch();
    SPILLWAY_RETURN_IF_ERROR(queue_->InsertFence()->Wait());
    constexpr int kRuns = 4;
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < kRuns; ++i) launch();
    SPILLWAY_RETURN_IF_ERROR(queue_->InsertFence()->Wait());
    const std::chrono::duration<double, std::micro> elapsed =
        std::chrono::steady_clock::now() - start;
    return elapsed.count() / static_cast<double>(kRuns * copies);
  }

  // Leaves NaN in its place.
  absl::StatusOr<std::vector<float>> TakeLastRow(const TiledMatrix& matrix, int rows) {
    std::vector<float> sums(matrix.outputs);
    const size_t bytes = sums.size() * sizeof(float);
    std::byte* row = outputs_.get() + (rows - 1) * bytes;
    queue_->KeepError(
        cudaMemcpyAsync(sums.data(), row, bytes, cudaMemcpyDeviceToHost, context_.stream));
    queue_->KeepError(cudaMemsetAsync(row, 0xFF, bytes, context_.stream));
    SPILLWAY_RETURN_IF_ERROR(queue_->InsertFence()->Wait());
    return sums;
  }

  std::unique_ptr<Queue> queue_;
  Buffer counters_;
  Buffer grids_;
  Buffer weights_;
  Buffer inputs_;
  Buffer outputs_;  // then the workspace
  LaunchContext context_;
  std::unique_ptr<Cublas> cublas_;
};

absl::Status Run(const std::vector<std::string>& arguments) {
  if (arguments.size() < 4) {
    return InvalidArgument(
        "usage: matmul_benchmark TIER layer|chosen|all ROWS,... TYPE:INPUTSxOUTPUTS...");
  }
  const std::string& mode = arguments[1];
  const std::span shapes = std::span(arguments).subspan(3);
  std::vector<TiledMatrix> matrices;
  for (const std::string& shape : shapes) {
    SPILLWAY_ASSIGN_OR_RETURN(matrices.emplace_back(), ParseShape(shape));
  }
  Benchmark benchmark;
  SPILLWAY_RETURN_IF_ERROR(benchmark.Start(arguments[0], matrices));
  fmt::print("shape,rows,tiling,microseconds\n");
  std::istringstream row_counts(arguments[2]);
  char separator = 0;
  for (int rows = 0; row_counts >> rows; row_counts >> separator) {
    if (mode == "layer") {
      SPILLWAY_RETURN_IF_ERROR(benchmark.TimeChosen("layer", matrices, rows));
      continue;
    }
    for (size_t i = 0; i < shapes.size(); ++i) {
      SPILLWAY_RETURN_IF_ERROR(benchmark.TimeChosen(shapes[i], {matrices[i]}, rows));
      if (mode == "all")
        SPILLWAY_RETURN_IF_ERROR(benchmark.TimeVariants(shapes[i], matrices[i], rows));
    }
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace spillway::cuda

int main(int argc, char** argv) {
  const absl::Status status = spillway::cuda::Run({argv + 1, argv + argc});
  if (!status.ok()) fmt::print(stderr, "{}\n", spillway::MessageOf(status));
  return status.ok() ? 0 : 1;
}
