#include <cstring>
#include <utility>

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
std::vector<float> TiledMatMul(const TiledMatrix& matrix, const std::byte* strips,
                               const std::vector<float>& x) {
  const size_t rows = x.size() / matrix.inputs;
  std::vector<float> y(rows * matrix.outputs);
  std::vector<float> weights(matrix.inputs);
  for (int n = 0; n < matrix.outputs; ++n) {
    for (int k = 0; k < matrix.inputs; ++k) weights[k] = TiledWeight(matrix, strips, n, k);
    for (size_t row = 0; row < rows; ++row) {
      y[row * matrix.outputs + matrix.OutputOf(n)] =
          static_cast<float>(Dot(weights, &x[row * matrix.inputs]));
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
  const std::vector<float> gate_up = TiledMatMul(format.gate_up(), job.record, x);
  const std::vector<float> up = TiledMatMul(format.up(), job.record + format.up_offset(), x);
  std::vector<float> hidden(static_cast<size_t>(job.rows) * format.width);
  for (size_t i = 0; i < hidden.size(); ++i) {
    hidden[i] = static_cast<float>(format.up_encoding ? Activate(op.activation, gate_up[i]) * up[i]
                                                      : Activate(op.activation, gate_up[2 * i]) *
                                                            gate_up[2 * i + 1]);
  }
  const size_t first = static_cast<size_t>(job.slice) * op.choices + job.first_place;
  std::ranges::copy(TiledMatMul(format.down(), job.record + format.down_offset(), hidden),
                    op.outputs + first * format.hidden_size);
}

// A word of the piece as it was before folding.
uint32_t UnfoldedWord(const std::byte* first_piece, int bits, int piece) {
  constexpr uint32_t kOnes = 0x11111111;
  const auto stored = [&](int index) { return WordAt(first_piece + index * kPieceBytes); };
  if (bits == 1) return stored(0) >> piece & kOnes;
  if (bits == 2) return stored(piece / 2) >> piece % 2 * 2 & 3 * kOnes;
  if (bits > 3) return stored(piece);
  if (piece < 3) return stored(piece) & 7 * kOnes;
  uint32_t word = 0;
  for (int bit = 0; bit < 3; ++bit) word |= (stored(bit) >> 3 & kOnes) << bit;
  return word;
}

// Among the strip's 16-bit scales and offsets, those of row n and input k.
std::pair<int, int> ScaleAndOffsetIndex(const TileEncoding& encoding, int n, int k) {
  const int set = k / encoding.set_inputs * kScaleSetBytes / 2;
  if (encoding.output_group == 0) {
    const int scale = set + (n % 8 * 4 + n / 8) * 2;
    return {scale, scale + 1};
  }
  const int scale = set + n % 2 * 32 + k % 8 / 2 * 8 + k % 16 / 8 * 2 + k % 2;
  return {scale, scale + 4};
}

}  // namespace

float TiledWeight(const TiledMatrix& matrix, const std::byte* strips, int row, int place) {
  if (matrix.encoding.is_block()) {
    return BlockTiledWeight(matrix, strips, CodebookOf(matrix.encoding.block.encoding.codes),
                            GridEntries().data(), row, place);
  }
  const int tile = row / kTileOutputs;
  const int strip = place / matrix.strip_inputs();
  const int n = row % kTileOutputs;
  const int k = place % matrix.strip_inputs();
  const int lane = n % 8 * 4 + k % 8 / 2;
  const int pair = k / 16 * 8 + n / 16 * 4 + k / 8 % 2 * 2 + n / 8 % 2;
  const int pairs_per_word = 16 / matrix.field_bits();
  const int word = pair / pairs_per_word;
  const int bits = matrix.encoding.bits;
  const std::byte* first_piece = strips + matrix.offset(tile, strip) + lane * 16 + word % 4 * 4;
  const uint32_t field = UnfoldedWord(first_piece, bits, word / 4) >>
                         (pair % pairs_per_word * matrix.field_bits() + k % 2 * 16);
  if (bits == 16) return Widen(matrix.dtype, field);
  const auto value = [&](int index) {
    const std::byte* sets = strips + matrix.scales_offset(tile, strip);
    return Widen(matrix.dtype, WordAt(sets + index / 2 * 4) >> index % 2 * 16);
  };
  const auto [scale, offset] = ScaleAndOffsetIndex(matrix.encoding, n, k);
  const int code = static_cast<int>(field % (1U << bits)) - (1 << (bits - 1));
  return static_cast<float>(code) * value(scale) + value(offset);
}

void Experts(const ExpertsOp& op) {
  for (const ExpertJob& job : op.jobs) RunJob(op, job);
  for (int i = 0; i < op.routed_job_count; ++i) RunJob(op, op.routed_jobs[i]);
}

}  // namespace spillway::reference
