#include "engine/quantize/quantize_on_load.h"

#include <utility>

#include "engine/checkpoint/examples.h"
#include "engine/formats/stored_matrix.h"
#include "engine/models/expert_encoding.h"
#include "engine/quantize/methods/hqq.h"

namespace spillway {
namespace {

MatrixFormat FormatOf(const QuantizeRequest& request) {
  return {.name = "HQQ", .bits = request.bits, .group_size = request.group_size};
}

size_t LayerMatrixBytes(const ModelSpec& spec, int ffn_size, const MatrixFormat& format) {
  const int hidden = spec.hidden_size;
  const int queries = spec.attention.heads * spec.attention.head_dim;
  const int keys = spec.attention.kv_heads * spec.attention.head_dim;
  const int widened = spec.gated_ffn ? 2 * ffn_size : ffn_size;
  return format.DeviceBytes(queries + 2 * keys + widened, hidden) +
         format.DeviceBytes(hidden, queries) + format.DeviceBytes(hidden, ffn_size);
}

class QuantizingSource final : public ModelSource {
 public:
  QuantizingSource(std::shared_ptr<const ModelSource> dense, std::vector<int> ffn_sizes,
                   const QuantizeRequest& request)
      : dense_(std::move(dense)), ffn_sizes_(std::move(ffn_sizes)), request_(request) {}

  [[nodiscard]] const ModelSpec& spec() const override { return dense_->spec(); }

  [[nodiscard]] size_t EstimateBytes() const override {
    size_t bytes = dense_->EstimateBytes();
    for (const int ffn_size : ffn_sizes_) {
      bytes -= LayerMatrixBytes(spec(), ffn_size, MatrixFormat());
      bytes += LayerMatrixBytes(spec(), ffn_size, FormatOf(request_));
    }
    return bytes;
  }

  [[nodiscard]] absl::StatusOr<OuterWeights> ReadOuter() const override {
    return dense_->ReadOuter();
  }

  [[nodiscard]] absl::StatusOr<LayerWeights> ReadLayer(int index) const override {
    SPILLWAY_ASSIGN_OR_RETURN(LayerWeights layer, dense_->ReadLayer(index));
    std::vector matrices = {&layer.query.matrix, &layer.key.matrix, &layer.value.matrix,
                            &layer.attention_output.matrix};
    if (ffn_sizes_[index] > 0)
      matrices.insert(matrices.end(), {&layer.up.matrix, &layer.down.matrix});
    if (layer.gate) matrices.push_back(&layer.gate->matrix);
    SPILLWAY_RETURN_IF_ERROR(Quantize(matrices, index));
    return layer;
  }

  [[nodiscard]] ExpertEncoding EncodingOfExperts(int /*layer*/) const override {
    const PackedEncoding encoding = PackedEncodingOf(FormatOf(request_));
    return {.gate_and_up = encoding, .down = encoding};
  }

  [[nodiscard]] absl::StatusOr<ExpertWeights> ReadExpert(int layer, int expert) const override {
    SPILLWAY_ASSIGN_OR_RETURN(ExpertWeights weights, dense_->ReadExpert(layer, expert));
    SPILLWAY_RETURN_IF_ERROR(Quantize({&weights.gate, &weights.up, &weights.down}, layer));
    return weights;
  }

  [[nodiscard]] std::string Fingerprint() const override {
    return fmt::format("{}-hqq{}g{}", dense_->Fingerprint(), request_.bits, request_.group_size);
  }

 private:
  absl::Status Quantize(const std::vector<Matrix*>& matrices, int layer) const {
    for (Matrix* matrix : matrices) {
      auto quantized = QuantizeHqq(*matrix, request_.bits, request_.group_size);
      if (!quantized.ok()) {
        return InvalidArgument("cannot quantize layer {}: {}; download the model again", layer,
                               MessageOf(quantized.status()));
      }
      *matrix = *std::move(quantized);
    }
    return absl::OkStatus();
  }

  std::shared_ptr<const ModelSource> dense_;
  std::vector<int> ffn_sizes_;
  QuantizeRequest request_;
};

}  // namespace

absl::StatusOr<QuantizeRequest> ParseQuantizeRequest(std::string_view text) {
  if (text == "hqq") return QuantizeRequest();
  for (int bits = 2; bits <= 8; ++bits) {
    if (text == fmt::format("hqq:{}", bits)) return QuantizeRequest{.bits = bits};
  }
  return InvalidArgument("--quantize cannot be \"{}\"; give hqq, or hqq:BITS with 2 to 8 bits",
                         Excerpt(text));
}

absl::StatusOr<OpenedModel> QuantizeOnLoad(OpenedModel model, const QuantizeRequest& request) {
  if (!model.dense) {
    return InvalidArgument(
        "the model is already quantized ({}); leave out --quantize, or write a copy with spillway "
        "quantize",
        model.weights_format);
  }
  model.weights_format =
      fmt::format("{}, quantized from {}", FormatOf(request).Description(), model.weights_format);
  model.dense = false;
  for (MatrixGroup& group : model.matrices) {
    if (group.quantizable) group.format = FormatOf(request);
  }
  model.source =
      std::make_unique<QuantizingSource>(std::move(model.source), model.ffn_sizes, request);
  return model;
}

}  // namespace spillway
