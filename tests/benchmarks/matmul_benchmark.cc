// Times the tensor-core product under every tiling, as CSV: the data behind ChooseTiling.
// usage: matmul_benchmark sm90|sm80 chosen|all ROWS,ROWS,... BITS:INPUTSxOUTPUTS...

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <random>
#include <sstream>

#include "kernels/cuda/card.h"
#include "kernels/cuda/errors.h"
#include "kernels/cuda/matmul/tiled_product.h"
#include "kernels/cuda/memory.h"
#include "kernels/cuda/queue.h"
#include "kernels/cuda/tier.h"

namespace spillway::cuda {
namespace {

// Copies of a matrix are used in turn until this much has been read, which defeats the L2 cache.
constexpr size_t kRotatedBytes = 256 * kMiB;
constexpr size_t kBufferBytes = 256 * kMiB;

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

std::vector<Tiling> AllTilings(const LaunchContext& context, const TiledMatrix& matrix, int rows) {
  std::vector<Tiling> tilings;
  for (int warps = 2; warps <= (rows <= 32 ? 8 : 4); warps *= 2) {
    for (int input_warps = 1; input_warps <= warps; input_warps *= 2) {
      for (const int splits : {1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 14, 18}) {
        for (int stages = 2; stages <= kMaxStages; ++stages) {
          const Tiling tiling = {warps / input_warps, input_warps, splits, stages};
          const int blocks = CeilDiv(matrix.tiles(), tiling.output_warps) * splits;
          const bool sensible = splits == 1 || (blocks <= 5 * context.multiprocessors &&
                                                splits * input_warps <= matrix.strips_per_tile());
          if (sensible && SharedBytes(matrix, tiling, rows) < context.shared_bytes_limit - 1024)
            tilings.push_back(tiling);
        }
      }
    }
  }
  return tilings;
}

absl::StatusOr<double> Microseconds(Queue& queue, const LaunchContext& context, TiledMatrix matrix,
                                    const Tiling& tiling, const MatMulOp& op) {
  const size_t copies = CeilDiv(kRotatedBytes, matrix.bytes());
  const std::unique_ptr<Graph> graph = queue.Record([&] {
    for (size_t copy = 0; copy < copies; ++copy, matrix.strips += matrix.bytes()) {
      queue.Note(RunTiledMatMul(context, matrix, tiling, op));
    }
  });
  if (graph == nullptr) return absl::InternalError("the product could not be recorded");
  graph->Launch();
  SPILLWAY_RETURN_IF_ERROR(queue.InsertFence()->Wait());
  constexpr int kRuns = 6;
  const auto start = std::chrono::steady_clock::now();
  for (int run = 0; run < kRuns; ++run) graph->Launch();
  SPILLWAY_RETURN_IF_ERROR(queue.InsertFence()->Wait());
  const std::chrono::duration<double, std::micro> elapsed =
      std::chrono::steady_clock::now() - start;
  return elapsed.count() / static_cast<double>(kRuns * copies);
}

absl::Status TimeShape(Queue& queue, const LaunchContext& context, const std::string& shape,
                       const std::string& row_list, bool all) {
  TiledMatrix matrix;
  char separator = 0;
  std::istringstream(shape) >> matrix.encoding.bits >> separator >> matrix.inputs >> separator >>
      matrix.outputs;
  if (matrix.outputs <= 0)
    return InvalidArgument("'{}' is no shape; write it like 4:3584x4608", shape);
  matrix.encoding.set_inputs = matrix.strip_inputs();
  SPILLWAY_ASSIGN_OR_RETURN(const Buffer weights,
                            SmallRandomValues(kRotatedBytes + matrix.bytes()));
  SPILLWAY_ASSIGN_OR_RETURN(const Buffer buffers, SmallRandomValues(3 * kBufferBytes));
  matrix.strips = weights.get();
  std::istringstream row_counts(row_list);
  for (int rows = 0; row_counts >> rows; row_counts >> separator) {
    const MatMulOp op = {.rows = rows,
                         .input = {buffers.get(), DType::kF16, matrix.inputs},
                         .output = {buffers.get() + kBufferBytes, DType::kF32, matrix.outputs},
                         .workspace = buffers.get() + 2 * kBufferBytes};
    std::vector<Tiling> tilings = all ? AllTilings(context, matrix, rows) : std::vector<Tiling>();
    tilings.insert(tilings.begin(), ChooseTiling(context, matrix, rows));
    for (const Tiling& tiling : tilings) {
      SPILLWAY_ASSIGN_OR_RETURN(const double time,
                                Microseconds(queue, context, matrix, tiling, op));
      fmt::print("{},{},{:d},{},{},{},{},{:.2f}\n", shape, rows, &tiling == tilings.data(),
                 tiling.output_warps, tiling.input_warps, tiling.splits, tiling.stages, time);
    }
  }
  return absl::OkStatus();
}

absl::Status Run(const std::vector<std::string>& arguments) {
  if (arguments.size() < 4) {
    return InvalidArgument(
        "usage: matmul_benchmark sm90|sm80 chosen|all ROWS,... BITS:INPUTSxOUTPUTS...");
  }
  SPILLWAY_ASSIGN_OR_RETURN(const Card card, OpenCard(0));
  SPILLWAY_ASSIGN_OR_RETURN(const Tier tier, ChooseTier(arguments[0], card.capability));
  SPILLWAY_ASSIGN_OR_RETURN(const auto queue, Queue::Create(0));
  const std::vector<uint32_t> zeros(kCounterCount);
  SPILLWAY_ASSIGN_OR_RETURN(const Buffer counters, AllocateOnDevice(zeros.size() * 4));
  SPILLWAY_RETURN_IF_ERROR(CopyToDevice(counters.get(), zeros.data(), zeros.size() * 4));
  const LaunchContext context = {
      queue->stream(), card.multiprocessors,  tier.shared_bytes_limit,
      tier.cores,      tier.overlap_launches, reinterpret_cast<uint32_t*>(counters.get())};
  SPILLWAY_RETURN_IF_ERROR(ToStatus(PreloadTiledProducts(context), "load its kernels"));
  fmt::print("shape,rows,chosen,output_warps,input_warps,splits,stages,microseconds\n");
  for (size_t i = 3; i < arguments.size(); ++i) {
    SPILLWAY_RETURN_IF_ERROR(
        TimeShape(*queue, context, arguments[i], arguments[2], arguments[1] == "all"));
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
