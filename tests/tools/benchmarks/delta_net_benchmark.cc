// Times the CPU's DeltaNetOp at the size of Qwen3.5-35B-A3B, beside the 4-bit matmuls before and
// after it. The layers take turns, so that no cache holds a state or a matrix.
// Usage: delta_net_benchmark [threads [instruction set, 0 to 3]]

#include <algorithm>
#include <chrono>
#include <numeric>
#include <vector>

#include "absl/strings/numbers.h"
#include "kernels/cpu/cpu_device.h"
#include "tests/unit/support/random.h"

namespace spillway {
namespace {

using Clock = std::chrono::steady_clock;

constexpr DeltaShape kShape = {16, 32, 128, 128, 4};
constexpr int kHidden = 2048;
constexpr int kLayers = 8;
constexpr int kMaxRows = 512;
constexpr int kMaxSequences = 8;
constexpr int kRounds = 5;

QuantizedMatrix RandomMatrix(int outputs, int inputs, Random& random) {
  QuantizedMatrix matrix = {.outputs = outputs, .inputs = inputs, .group_size = 128};
  const size_t words = static_cast<size_t>(matrix.code_rows()) * outputs;
  const auto codes = AllocateShared<uint32_t>(words);
  std::generate_n(codes.get(), words, [&] { return static_cast<uint32_t>(random.Bits()); });
  matrix.codes = codes;
  matrix.scales.assign(static_cast<size_t>(matrix.groups()) * outputs, 0x1p-8F);
  matrix.zeros.assign(matrix.scales.size(), 8);
  return matrix;
}

class DeltaNetBenchmark {
 public:
  explicit DeltaNetBenchmark(Device& device) : device_(device) {
    const Matrix before = RandomMatrix(kShape.projected_width(), kHidden, random_);
    const Matrix after = RandomMatrix(kHidden, kShape.values(), random_);
    for (int i = 0; i < kLayers; ++i) {
      layers_.push_back({device.Upload(before, {}).value(), device.Upload(after, {}).value(),
                         Put(std::vector<float>(kMaxSequences * kShape.state_bytes() / 4))});
    }
    hidden_ = {Put(random_.Normals(kMaxRows * kHidden)), DType::kF32, kHidden};
    const size_t workspace = std::max({device.MatMulWorkspace(*layers_[0].before, kMaxRows),
                                       device.MatMulWorkspace(*layers_[0].after, kMaxRows),
                                       device.DeltaNetWorkspace(kShape, kMaxRows, kMaxSequences)});
    projected_ = {Put(random_.Normals(kMaxRows * kShape.projected_width())), DType::kF32,
                  kShape.projected_width()};
    op_ = {
        .shape = kShape,
        .projected = static_cast<float*>(projected_.data),
        .stride = projected_.stride,
        .conv_weights = Put(random_.Normals(kShape.conv_taps * kShape.conv_channels())),
        .decay_rates = Put(std::vector(kShape.value_heads, 1.0F)),
        .step_biases = Put(random_.Normals(kShape.value_heads)),
        .norm = Put(random_.Normals(kShape.value_dim)),
        .norm_epsilon = 1e-6F,
        .output = {Put(random_.Normals(kMaxRows * kShape.values())), DType::kF32, kShape.values()},
        .workspace = Put(std::vector<float>(CeilDiv(workspace, sizeof(float))))};
    result_ = {Put(std::vector<float>(kMaxRows * kHidden)), DType::kF32, kHidden};
  }

  void PrintCase(int count, int rows) {
    std::vector<SequenceRows> sequences(count);
    for (int i = 0; i < count; ++i) sequences[i] = {i * rows, rows, 1000};
    std::vector<int32_t> states(count);
    std::iota(states.begin(), states.end(), 0);
    DeltaNetOp op = op_;
    op.rows = count * rows;
    op.sequence_count = count;
    op.single_row_sequences = rows == 1 ? count : 0;
    op.max_rows = rows;
    op.sequences = sequences.data();
    op.states = states.data();
    std::vector<double> mixing;
    std::vector<double> matmuls;
    for (int turn = 0; turn < kRounds * kLayers; ++turn) {
      const Layer& layer = layers_[turn % kLayers];
      op.state_layer = {reinterpret_cast<std::byte*>(layer.states), kShape.state_bytes()};
      const double before = TimeMatMul(*layer.before, op.rows, hidden_, projected_);
      mixing.push_back(Time(op));
      matmuls.push_back(before + TimeMatMul(*layer.after, op.rows, op.output, result_));
    }
    fmt::print("{:>9} {:>5} {:>9.1f} {:>9.1f}\n", count, rows, Median(mixing) / op.rows,
               Median(matmuls) / op.rows);
  }

 private:
  struct Layer {
    std::unique_ptr<DeviceMatrix> before;
    std::unique_ptr<DeviceMatrix> after;
    float* states;
  };

  static double Median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
  }

  float* Put(const std::vector<float>& values) {
    buffers_.push_back(device_.UploadBytes(values.data(), values.size() * sizeof(float)).value());
    return reinterpret_cast<float*>(buffers_.back().get());
  }

  template <typename Op>
  double Time(const Op& op) {
    const auto start = Clock::now();
    device_.Run(op);
    return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
  }

  double TimeMatMul(const DeviceMatrix& matrix, int rows, Rows input, Rows output) {
    return Time(MatMulOp{.rows = rows,
                         .matrix = &matrix,
                         .input = input,
                         .output = output,
                         .workspace = op_.workspace});
  }

  Device& device_;
  Random random_{1};
  std::vector<Buffer> buffers_;
  std::vector<Layer> layers_;
  Rows hidden_;
  Rows projected_;
  Rows result_;
  DeltaNetOp op_;
};

absl::Status RunBenchmark(std::span<char* const> arguments) {
  std::array values = {0, -1};
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (i >= values.size() || !absl::SimpleAtoi(arguments[i], &values[i])) {
      return InvalidArgument("unexpected {}; give threads and instruction set", arguments[i]);
    }
  }
  const auto [threads, instruction_set] = values;
  CpuOptions options = {threads};
  if (instruction_set >= 0) options.instruction_set = static_cast<InstructionSet>(instruction_set);
  SPILLWAY_ASSIGN_OR_RETURN(const auto device, OpenCpuDevice(options));
  fmt::print("{}: {}\nmicroseconds for a token in a layer\nsequences  rows  DeltaNet   matmuls\n",
             device->info().name, device->info().kernels);
  DeltaNetBenchmark benchmark(*device);
  benchmark.PrintCase(1, 1);
  benchmark.PrintCase(kMaxSequences, 1);
  benchmark.PrintCase(1, kMaxRows);
  return absl::OkStatus();
}

}  // namespace
}  // namespace spillway

int main(int argc, char** argv) {
  const absl::Status status = spillway::RunBenchmark(std::span(argv, argc).subspan(1));
  if (!status.ok()) fmt::print(stderr, "delta_net_benchmark: {}\n", spillway::MessageOf(status));
  return status.ok() ? 0 : 1;
}
