#include "engine/quantize/quantize_on_load.h"

#include <utility>

#include "engine/checkpoint/examples.h"
#include "engine/formats/stored_matrix.h"
#include "engine/quantize/hqq.h"

namespace spillway {
namespace {

MatrixFormat FormatOf(const QuantizeRequest& request) {
  return {.name = "HQQ", .bits = request.bits, .group_size = request.group_size};
}

size_t LayerMatrixBytes(const ModelSpec& spec, const MatrixFormat& format) {
  const int hidden = spec.hidden_size;
  const int queries = spec.attention.heads * spec.attention.head_dim;
  const int keys = spec.attention.kv_heads * spec.attention.head_dim;
  const int widened = spec.gated_ffn ? 2 * spec.ffn_size : spec.ffn_size;
  return format.DeviceBytes(queries + 2 * keys + widened, hidden) +
         format.DeviceBytes(hidden, queries) + format.DeviceBytes(hidden, spec.ffn_size);
}

class QuantizingSource final : public ModelSource {
 public:
  QuantizingSource(std::unique_ptr<ModelSource> dense, const QuantizeRequest& request)
      : dense_(std::move(dense)), request_(request) {}

  [[nodiscard]] const ModelSpec& spec() const override { return dense_->spec(); }

  [[nodiscard]] size_t EstimateBytes() const override {
    const size_t layers = spec().layers.size();
    return dense_->EstimateBytes() - layers * LayerMatrixBytes(spec(), MatrixFormat()) +
           layers * LayerMatrixBytes(spec(), FormatOf(request_));
  }

  [[nodiscard]] absl::StatusOr<OuterWeights> ReadOuter() const override {
    return dense_->ReadOuter();
  }

  [[nodiscard]] absl::StatusOr<LayerWeights> ReadLayer(int index) const override {
    SPILLWAY_ASSIGN_OR_RETURN(LayerWeights layer, dense_->ReadLayer(index));
    std::vector linears = {&layer.query, &layer.key, &layer.value, &layer.attention_output,
                           &layer.up,    &layer.down};
    if (layer.gate) linears.push_back(&*layer.gate);
    for (LinearWeights* linear : linears) {
      auto quantized = QuantizeHqq(linear->matrix, request_.bits, request_.group_size);
      if (!quantized.ok()) {
        return InvalidArgument("cannot quantize layer {}: {}; download the model again", index,
                               MessageOf(quantized.status()));
      }
      linear->matrix = *std::move(quantized);
    }
    return layer;
  }

 private:
  std::unique_ptr<ModelSource> dense_;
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
    return InvalidArgument("the model is already quantized ({}); leave out --quantize",
                           model.weights_format);
  }
  model.weights_format =
      fmt::format("{}, quantized from {}", FormatOf(request).Description(), model.weights_format);
  model.dense = false;
  model.source = std::make_unique<QuantizingSource>(std::move(model.source), request);
  return model;
}

}  // namespace spillway
