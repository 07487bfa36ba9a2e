#include "engine/runtime/device_weights.h"

#include <algorithm>
#include <atomic>

#include "base/parallel_for.h"

namespace spillway {
namespace {

// Each thread holds a layer or two in host memory.
constexpr int kMaxLoaderThreads = 12;

// The head is linear, so the factor can go into its input, and its weights stay as they are stored.
void ScaleLogits(float factor, OuterWeights& outer) {
  const auto scale = [&](std::vector<float>& values) {
    for (float& value : values) value *= factor;
  };
  scale(outer.final_norm.weight);
  scale(outer.final_norm.bias);
  if (outer.head) scale(outer.head->bias);
}

void UploadOuter(const OuterWeights& outer, WeightUploader& uploader, DeviceWeights& weights) {
  // A tied head reads the final norm's output; a table that is only looked up has no input.
  const bool fits_half = outer.head.has_value() || OutputFitsHalf(outer.final_norm);
  weights.embedding =
      uploader.Put(outer.embedding, {.input_fits_half = fits_half, .is_embedding = true});
  if (outer.position_embedding) {
    weights.position_embedding =
        uploader.Put(*outer.position_embedding, {.input_fits_half = true, .is_embedding = true});
  }
  weights.final_norm = uploader.Put(outer.final_norm);
  weights.head = outer.head ? uploader.PutAfter(outer.final_norm, *outer.head)
                            : NormedLinear{.linear = {.matrix = weights.embedding}};
}

// Piece 0 is the outer weights, which are the largest and so start first.
absl::Status UploadPiece(const ModelSource& model, int piece, KvFormat kv_format,
                         WeightUploader& uploader, DeviceWeights& weights) {
  try {
    if (piece == 0) {
      SPILLWAY_ASSIGN_OR_RETURN(OuterWeights outer, model.ReadOuter());
      ScaleLogits(model.spec().logit_scale, outer);
      UploadOuter(outer, uploader, weights);
    } else {
      SPILLWAY_ASSIGN_OR_RETURN(const LayerWeights layer, model.ReadLayer(piece - 1));
      weights.layers[piece - 1] = UploadLayer(layer, model.spec(), piece - 1, kv_format, uploader);
    }
  } catch (const std::bad_alloc&) {
    return absl::InternalError(
        "host memory ran out while loading; close other programs or lower --threads");
  }
  return uploader.status();
}

}  // namespace

DeviceLayer UploadLayer(const LayerWeights& source, const ModelSpec& spec, int index,
                        KvFormat kv_format, WeightUploader& uploader) {
  DeviceLayer layer;
  if (source.mixer.output)
    layer.mixer = UploadMixer(source.mixer, spec, index, kv_format, uploader);
  if (source.ffn.router) {
    layer.experts = UploadExpertBlock(source.ffn, uploader);
  } else {
    layer.ffn = UploadFeedForward(source.ffn, uploader);
  }
  return layer;
}

absl::StatusOr<DeviceWeights> UploadWeights(const ModelSource& model, Device& device,
                                            KvFormat kv_format, int threads) {
  DeviceWeights weights;
  weights.layers.resize(model.spec().layers.size());
  std::atomic<size_t> bytes = 0;
  const auto upload = [&](size_t piece, int /*thread*/) {
    WeightUploader uploader(device);
    absl::Status status = UploadPiece(model, static_cast<int>(piece), kv_format, uploader, weights);
    bytes += uploader.bytes();
    return status;
  };
  SPILLWAY_RETURN_IF_ERROR(
      ParallelFor(weights.layers.size() + 1, std::clamp(threads, 1, kMaxLoaderThreads), upload));
  weights.bytes = bytes;
  return weights;
}

}  // namespace spillway
