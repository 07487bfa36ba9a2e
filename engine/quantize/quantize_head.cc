#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/parallel_for.h"
#include "base/sizes.h"
#include "engine/quantize/quantize_on_load.h"

namespace spillway {
namespace {

constexpr int kHeadGroupInputs = 64;
constexpr float kHeadZeroCode = 128;
constexpr float kHeadStepsEachWay = 127;
// Outputs that are rounded together, so that their codes fill whole cache lines.
constexpr int kHeadBandOutputs = 32;

// Returns the scale, which is not finite if a weight is not.
float RoundGroup(const float* weights, uint8_t* codes) {
  // Non-negative floats sort like their bits, and NaN sorts above them all.
  int32_t largest = 0;
#pragma omp simd reduction(max : largest)
  for (int i = 0; i < kHeadGroupInputs; ++i) {
    const int32_t bits = std::bit_cast<int32_t>(std::abs(weights[i]));
    largest = bits > largest ? bits : largest;
  }
  const float scale = std::bit_cast<float>(largest) / kHeadStepsEachWay;
  if (!std::isfinite(scale)) return scale;
  const float inverse = std::isnormal(scale) ? 1 / scale : 0;
#pragma omp simd
  for (int i = 0; i < kHeadGroupInputs; ++i)
    codes[i] = static_cast<uint8_t>(weights[i] * inverse + (kHeadZeroCode + 0.5F));
  return scale;
}

// Rounds bands of outputs in buffers of its own. Rows are padded with zeros to whole groups.
class BandRounder {
 public:
  BandRounder(const DenseMatrix& source, QuantizedMatrix& result, uint32_t* words)
      : source_(source),
        result_(result),
        words_(words),
        row_(RoundUp(source.inputs, kHeadGroupInputs)),
        codes_(kHeadBandOutputs * row_.size()) {}

  // False if a weight is not finite.
  bool Round(size_t first_output) {
    const size_t outputs = source_.outputs;
    const size_t count = std::min<size_t>(kHeadBandOutputs, outputs - first_output);
    const size_t row_bytes = source_.inputs * SizeOf(source_.dtype);
    const auto* values = static_cast<const std::byte*>(source_.values.get());
    for (size_t i = 0; i < count; ++i) {
      ToFloats(source_.dtype, values + (first_output + i) * row_bytes, source_.inputs, row_.data());
      for (size_t input = 0; input < row_.size(); input += kHeadGroupInputs) {
        const float scale = RoundGroup(&row_[input], &codes_[i * row_.size() + input]);
        if (!std::isfinite(scale)) return false;
        result_.scales[input / kHeadGroupInputs * outputs + first_output + i] = scale;
      }
    }
    const size_t code_rows = result_.code_rows();
    for (size_t word = 0; word < code_rows; ++word) {
      for (size_t i = 0; i < count; ++i) {
        std::memcpy(words_ + word * outputs + first_output + i,
                    &codes_[i * row_.size() + word * sizeof(uint32_t)], sizeof(uint32_t));
      }
    }
    return true;
  }

 private:
  const DenseMatrix& source_;
  QuantizedMatrix& result_;
  uint32_t* words_;
  std::vector<float> row_;
  std::vector<uint8_t> codes_;
};

class EightBitHeadSource final : public ModelSource {
 public:
  EightBitHeadSource(std::shared_ptr<const ModelSource> stored, size_t bytes, int threads)
      : stored_(std::move(stored)), bytes_(bytes), threads_(threads) {}

  [[nodiscard]] const ModelSpec& spec() const override { return stored_->spec(); }
  [[nodiscard]] size_t EstimateBytes() const override { return bytes_; }

  [[nodiscard]] absl::StatusOr<OuterWeights> ReadOuter() const override {
    SPILLWAY_ASSIGN_OR_RETURN(OuterWeights outer, stored_->ReadOuter());
    if (!outer.head) outer.head = LinearWeights{.matrix = outer.embedding};
    auto rounded = RoundToEightBits(std::get<DenseMatrix>(outer.head->matrix), threads_);
    if (!rounded.ok()) {
      return InvalidArgument("cannot quantize the head: {}; download the model again",
                             MessageOf(rounded.status()));
    }
    outer.head->matrix = *std::move(rounded);
    return outer;
  }

  [[nodiscard]] absl::StatusOr<LayerWeights> ReadLayer(int index) const override {
    return stored_->ReadLayer(index);
  }
  [[nodiscard]] ExpertEncoding EncodingOfExperts(int layer) const override {
    return stored_->EncodingOfExperts(layer);
  }
  [[nodiscard]] absl::StatusOr<ExpertWeights> ReadExpert(int layer, int expert) const override {
    return stored_->ReadExpert(layer, expert);
  }
  // The fingerprint names the expert file on disk, which does not depend on the head.
  [[nodiscard]] std::string Fingerprint() const override { return stored_->Fingerprint(); }
  [[nodiscard]] WatchedFiles files() const override { return stored_->files(); }

 private:
  std::shared_ptr<const ModelSource> stored_;
  size_t bytes_;
  int threads_;
};

}  // namespace

absl::StatusOr<QuantizedMatrix> RoundToEightBits(const DenseMatrix& matrix, int threads) {
  QuantizedMatrix result{.outputs = matrix.outputs,
                         .inputs = matrix.inputs,
                         .bits = 8,
                         .group_size = kHeadGroupInputs};
  const size_t outputs = matrix.outputs;
  const std::shared_ptr<uint32_t> words = AllocateShared<uint32_t>(result.code_rows() * outputs);
  result.codes = words;
  result.scales.resize(result.groups() * outputs);
  result.zeros.assign(result.scales.size(), kHeadZeroCode);

  const size_t bands = CeilDiv(matrix.outputs, kHeadBandOutputs);
  const size_t parts = std::min<size_t>(threads, bands);
  // Each thread takes one contiguous run of bands, so that threads rarely share a cache line.
  const auto round_part = [&](size_t part, int /*thread*/) {
    BandRounder rounder(matrix, result, words.get());
    for (size_t band = bands * part / parts; band < bands * (part + 1) / parts; ++band) {
      if (!rounder.Round(band * kHeadBandOutputs)) {
        return InvalidArgument("a weight is infinite or not a number");
      }
    }
    return absl::OkStatus();
  };
  SPILLWAY_RETURN_IF_ERROR(ParallelFor(parts, threads, round_part));
  return result;
}

OpenedModel WithEightBitHead(OpenedModel model, int threads) {
  const ModelSpec& spec = model.source->spec();
  size_t bytes = model.source->EstimateBytes();
  auto head = std::ranges::find(model.matrices, "head", &MatrixGroup::role);
  const bool tied = head == model.matrices.end();
  const MatrixFormat stored =
      (tied ? std::ranges::find(model.matrices, "embedding", &MatrixGroup::role) : head)->format;
  if (!stored.dense()) {
    model.warnings.push_back(fmt::format("the head is already quantized ({}); ignoring --head-bits",
                                         stored.Description()));
    return model;
  }
  if (tied) {
    head = model.matrices.insert(
        head, {.role = "head", .outputs = spec.vocab_size, .inputs = spec.hidden_size, .count = 1});
  } else {
    bytes -= stored.DeviceBytes(head->outputs, head->inputs);
  }
  head->format = {.name = "RTN", .bits = 8, .group_size = kHeadGroupInputs};
  bytes += head->format.DeviceBytes(head->outputs, head->inputs);
  model.rounded_head = true;
  model.source = std::make_shared<EightBitHeadSource>(std::move(model.source), bytes, threads);
  return model;
}

}  // namespace spillway
