#include "tests/unit/kernels/ops/experts/random_expert.h"

#include <cmath>

#include "engine/weights/expert_encoding.h"
#include "tests/unit/support/random_blocks.h"

namespace spillway {
namespace {

// `size` is a power of two near the largest weight.
Matrix RandomWeights(const WeightKind& kind, int outputs, int inputs, float size, bool exact,
                     Random& random) {
  if (kind.block) return RandomBlockMatrix(kind.block->encoding, outputs, inputs, size, random);
  if (kind.dense) {
    std::vector<float> weights = random.Normals(static_cast<size_t>(outputs) * inputs, 16);
    for (float& weight : weights) weight = (exact ? std::round(weight) : weight) * size / 64;
    return MakeDense(outputs, inputs, *kind.dense, weights);
  }
  QuantizedMatrix matrix{outputs, inputs, kind.bits, kind.group_size, kind.axis};
  const size_t words = static_cast<size_t>(matrix.code_rows()) * outputs;
  const auto codes = AllocateShared<uint32_t>(words);
  std::generate_n(codes.get(), words, [&] { return static_cast<uint32_t>(random.Bits()); });
  matrix.codes = codes;
  const auto levels = static_cast<float>(1 << kind.bits);
  for (int i = matrix.groups() * (kind.axis == GroupAxis::kInputs ? outputs : inputs); i > 0; --i) {
    const float range = exact ? std::ldexp(size, random.Below(2)) : random.Between(1, 2) * size;
    const float zero = random.Between(0.25F, 0.75F) * levels;
    matrix.scales.push_back((random.Below(8) == 0 ? -range : range) / levels);
    matrix.zeros.push_back(exact ? std::round(zero) : zero);
  }
  return matrix;
}

void Reorder(Matrix& matrix, const WeightKind& kind, const std::vector<int32_t>& order) {
  if (kind.act_order) std::get<QuantizedMatrix>(matrix).input_order = order;
}

StoredMatrix AsStored(const WeightKind& kind) {
  if (kind.block) return {MatrixFormat::OfBlocks("", kind.block->encoding)};
  StoredMatrix matrix;
  matrix.format.bits = kind.dense ? 0 : kind.bits;
  matrix.format.group_size = kind.group_size;
  matrix.format.axis = kind.axis;
  matrix.format.act_order = kind.act_order;
  matrix.format.order_digest = kind.act_order ? 1 : 0;
  return matrix;
}

std::string Describe(const WeightKind& kind) {
  if (kind.block) return std::string(kind.block->name);
  if (kind.dense) return fmt::format("dense type {}", static_cast<int>(*kind.dense));
  return fmt::format("{} bits group {} axis {} act-order {}", kind.bits, kind.group_size,
                     static_cast<int>(kind.axis), kind.act_order);
}

}  // namespace

WeightKind BlockKind(std::string_view name) {
  const auto type = std::ranges::find(kBlockTypes, name, &BlockType::name);
  SPILLWAY_CHECK(type != kBlockTypes.end());
  return {.block = &*type};
}

std::string Describe(const ExpertShape& shape) {
  return fmt::format("hidden {}, width {} in {} slices, exact {}; gate {}; up {}; down {}",
                     shape.hidden, shape.width, shape.slices, shape.exact, Describe(shape.gate),
                     Describe(shape.up.value_or(shape.gate)), Describe(shape.down));
}

ExpertWeights RandomExpert(const ExpertShape& shape, bool may_reorder, Random& random) {
  const WeightKind up = shape.up.value_or(shape.gate);
  // So that gates are near 1, where activations bend.
  const float size = shape.gain * std::exp2(std::round(std::log2(2 / std::sqrt(shape.hidden))));
  ExpertWeights weights = {
      RandomWeights(shape.gate, shape.width, shape.hidden, size, shape.exact, random),
      RandomWeights(up, shape.width, shape.hidden, size, shape.exact, random),
      RandomWeights(shape.down, shape.hidden, shape.width, 0.125F, shape.exact, random)};
  if (!may_reorder) return weights;
  const std::vector<int32_t> order = random.Permutation(shape.hidden);
  Reorder(weights.gate, shape.gate, order);
  Reorder(weights.up, up, order);
  Reorder(weights.down, shape.down, random.Permutation(shape.width));
  return weights;
}

ExpertFormat FormatOf(const ExpertShape& shape) {
  const StoredExpert expert = {AsStored(shape.gate), AsStored(shape.up.value_or(shape.gate)),
                               AsStored(shape.down)};
  const ExpertEncoding encoding = CommonEncoding({&expert, 1});
  const ShapesOnly model(shape.hidden, {1, 1, shape.width}, {encoding});
  ExpertFormat format = LayOutExperts(model, SIZE_MAX).value().formats.at(0);
  format.slices = shape.slices;
  format.width /= shape.slices;
  return format;
}

std::vector<int32_t> ChannelsOf(const ExpertWeights& weights, const ExpertFormat& format) {
  std::vector<int32_t> channels(InputsOf(weights.down));
  std::iota(channels.begin(), channels.end(), 0);
  if (format.gate_up_encoding.output_group == 0) {
    std::ranges::copy(InputOrderOf(weights.down), channels.begin());
    return channels;
  }
  const int groups = std::get<QuantizedMatrix>(weights.gate).groups();
  std::ranges::stable_sort(channels, {},
                           [&](int channel) { return channel % groups * format.slices / groups; });
  return channels;
}

std::vector<std::byte> Packed(const ExpertWeights& weights, const ExpertFormat& format) {
  std::vector<std::byte> bytes(format.slices * format.record_bytes(), std::byte{0xFF});
  std::vector<std::byte*> records(format.slices);
  for (int i = 0; i < format.slices; ++i) records[i] = &bytes[i * format.record_bytes()];
  PackExpert(weights, format, records);
  return bytes;
}

std::vector<float> Decoded(const Matrix& matrix) {
  const size_t inputs = InputsOf(matrix);
  std::vector<float> weights(OutputsOf(matrix) * inputs);
  for (int n = 0; n < OutputsOf(matrix); ++n) DecodeRow(matrix, n, &weights[n * inputs]);
  return weights;
}

ShapesOnly::ShapesOnly(int hidden, ExpertSpec experts,
                       std::vector<std::optional<ExpertEncoding>> layers)
    : spec_{.hidden_size = hidden, .experts = experts}, layers_(std::move(layers)) {
  for (const auto& layer : layers_) spec_.layers.emplace_back().has_experts = layer.has_value();
}

}  // namespace spillway
