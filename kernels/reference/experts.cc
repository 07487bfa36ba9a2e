#include <cstring>

#include "kernels/reference/reference_ops.h"
#include "kernels/reference/scalar_math.h"

namespace spillway::reference {
namespace {

uint32_t WordAt(const std::byte* address) {
  uint32_t word = 0;
  std::memcpy(&word, address, sizeof(word));
  return word;
}

float Widen(DType dtype, uint32_t bits) {
  return dtype == DType::kF16 ? HalfToFloat(bits & 0xFFFF) : BFloatToFloat(bits & 0xFFFF);
}

// From [rows][inputs] to [rows][outputs].
std::vector<float> TiledProduct(const TiledMatrix& matrix, const std::byte* strips,
                                const std::vector<float>& x) {
  const size_t rows = x.size() / matrix.inputs;
  std::vector<float> y(rows * matrix.outputs);
  std::vector<float> weights(matrix.inputs);
  for (int n = 0; n < matrix.outputs; ++n) {
    for (int k = 0; k < matrix.inputs; ++k) weights[k] = TiledWeight(matrix, strips, n, k);
    for (size_t row = 0; row < rows; ++row) {
      y[row * matrix.outputs + n] = static_cast<float>(Dot(weights, &x[row * matrix.inputs]));
    }
  }
  return y;
}

void RunJob(const ExpertsOp& op, const ExpertJob& job) {
  if (job.rows == 0) return;
  const ExpertFormat& format = op.format;
  std::vector<float> x;
  for (int place = job.first_place; place < job.first_place + job.rows; ++place) {
    for (int k = 0; k < format.hidden_size; ++k) {
      const std::byte* order = job.record + format.order_offset();
      const size_t column = format.has_input_order ? WordAt(order + k * sizeof(int32_t)) : k;
      x.push_back(static_cast<float>(LoadElement(op.input, op.place_rows[place], column)));
    }
  }
  const std::vector<float> gate_up = TiledProduct(format.gate_up(), job.record, x);
  std::vector<float> hidden(gate_up.size() / 2);
  for (size_t i = 0; i < hidden.size(); ++i) {
    hidden[i] = static_cast<float>(Activate(op.activation, gate_up[2 * i]) * gate_up[2 * i + 1]);
  }
  const size_t first = static_cast<size_t>(job.slice) * op.choices + job.first_place;
  std::ranges::copy(TiledProduct(format.down(), job.record + format.down_offset(), hidden),
                    op.outputs + first * format.hidden_size);
}

}  // namespace

float TiledWeight(const TiledMatrix& matrix, const std::byte* strips, int output, int place) {
  const std::byte* strip =
      strips + matrix.offset(output / kTileOutputs, place / matrix.strip_inputs());
  const int n = output % kTileOutputs;
  const int k = place % matrix.strip_inputs();
  const int lane = n % 8 * 4 + k % 8 / 2;
  const int pair = k / 16 * 8 + n / 16 * 4 + k / 8 % 2 * 2 + n / 8 % 2;
  const int pairs_per_word = 16 / matrix.bits;
  const int word = pair / pairs_per_word;
  const uint32_t field = WordAt(strip + (word / 4 * 32 + lane) * 16 + word % 4 * 4) >>
                         (pair % pairs_per_word * matrix.bits + k % 2 * 16);
  if (matrix.bits == 16) return Widen(matrix.dtype, field);
  const int set = k / kChunkInputs >> matrix.chunks_per_set_log2;
  const uint32_t scale_and_offset =
      WordAt(strip + kStripCodeBytes + set * kScaleSetBytes + (n % 8 * 4 + n / 8) * 4);
  const int code = static_cast<int>(field % (1U << matrix.bits)) - (1 << (matrix.bits - 1));
  return static_cast<float>(code) * Widen(matrix.dtype, scale_and_offset) +
         Widen(matrix.dtype, scale_and_offset >> 16);
}

void Experts(const ExpertsOp& op) {
  for (const ExpertJob& job : op.jobs) RunJob(op, job);
  for (int i = 0; i < op.routed_job_count; ++i) RunJob(op, op.routed_jobs[i]);
}

}  // namespace spillway::reference
