#include "engine/quantize/quantize_on_load.h"

#include <utility>

#include "base/message_text.h"
#include "engine/formats/stored_matrix.h"
#include "engine/quantize/methods/methods.h"
#include "engine/weights/expert_encoding.h"

namespace spillway {
namespace {

MatrixFormat FormatOf(const QuantizeRequest& request) {
  return {.name = "HQQ", .bits = request.bits, .group_size = request.group_size};
}

class QuantizingSource final : public ModelSource {
 public:
  QuantizingSource(std::shared_ptr<const ModelSource> dense, size_t bytes,
                   const QuantizeRequest& request)
      : dense_(std::move(dense)), bytes_(bytes), request_(request) {}

  [[nodiscard]] const ModelSpec& spec() const override { return dense_->spec(); }
  [[nodiscard]] size_t EstimateBytes() const override { return bytes_; }

  [[nodiscard]] absl::StatusOr<OuterWeights> ReadOuter() const override {
    return dense_->ReadOuter();
  }

  [[nodiscard]] absl::StatusOr<LayerWeights> ReadLayer(int index) const override {
    SPILLWAY_ASSIGN_OR_RETURN(LayerWeights layer, dense_->ReadLayer(index));
    std::vector<Matrix*> matrices;
    for (LinearWeights* linear : LinearsOf(layer)) {
      if (!linear->sensitive) matrices.push_back(&linear->matrix);
    }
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
  [[nodiscard]] WatchedFiles files() const override { return dense_->files(); }

 private:
  absl::Status Quantize(const std::vector<Matrix*>& matrices, int layer) const {
    for (Matrix* matrix : matrices) {
      auto quantized = QuantizeHqqOnCpu(*matrix, request_.bits, request_.group_size);
      if (!quantized.ok()) {
        return InvalidArgument("cannot quantize layer {}: {}; download the model again", layer,
                               MessageOf(quantized.status()));
      }
      *matrix = *std::move(quantized);
    }
    return absl::OkStatus();
  }

  std::shared_ptr<const ModelSource> dense_;
  size_t bytes_;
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
    return InvalidArgument("the model is already quantized ({}); leave out --quantize{}",
                           model.weights_format,
                           model.from_gguf ? "" : ", or write a copy with spillway quantize");
  }
  model.weights_format =
      fmt::format("{}, quantized from {}", FormatOf(request).Description(), model.weights_format);
  model.dense = false;
  size_t bytes = model.source->EstimateBytes();
  for (MatrixGroup& group : model.matrices) {
    if (!group.quantizable) continue;
    const size_t counted = group.routed ? 0 : group.count;
    bytes -= counted * group.format.DeviceBytes(group.outputs, group.inputs);
    group.format = FormatOf(request);
    bytes += counted * group.format.DeviceBytes(group.outputs, group.inputs);
  }
  model.source = std::make_unique<QuantizingSource>(std::move(model.source), bytes, request);
  return model;
}

}  // namespace spillway
