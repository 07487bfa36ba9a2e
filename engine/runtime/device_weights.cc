#include "engine/runtime/device_weights.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <thread>

#include "engine/runtime/layer_upload.h"

namespace spillway {
namespace {

// Each holds a layer or two in host memory.
constexpr int kMostLoaderThreads = 12;

void UploadOuter(const OuterWeights& outer, const ModelSpec& spec, WeightUploader& uploader,
                 DeviceWeights& weights) {
  // A tied head reads the final norm's output; a table that is only looked up has no input.
  const bool fits_half = outer.head.has_value() || OutputFitsHalf(outer.final_norm);
  weights.embedding =
      uploader.Put(outer.embedding, {.input_fits_half = fits_half, .is_embedding = true});
  if (outer.position_embedding) {
    weights.position_embedding =
        uploader.Put(*outer.position_embedding, {.input_fits_half = true, .is_embedding = true});
  }
  weights.rotary_frequencies = uploader.PutVector<float>(spec.rotary.frequencies);
  weights.final_norm = uploader.Put(outer.final_norm);
  weights.head = outer.head ? uploader.PutAfter(outer.final_norm, *outer.head)
                            : NormedLinear{.linear = {.matrix = weights.embedding}};
}

// Piece 0 is the outer weights, which are the largest and so start first.
absl::Status UploadPiece(const ModelSource& model, int piece, KvFormat kv_format,
                         WeightUploader& uploader, DeviceWeights& weights) {
  try {
    if (piece == 0) {
      SPILLWAY_ASSIGN_OR_RETURN(const OuterWeights outer, model.ReadOuter());
      UploadOuter(outer, model.spec(), uploader, weights);
    } else {
      SPILLWAY_ASSIGN_OR_RETURN(const LayerWeights layer, model.ReadLayer(piece - 1));
      weights.layers[piece - 1] = PutLayer(layer, model.spec(), piece - 1, kv_format, uploader);
    }
  } catch (const std::bad_alloc&) {
    return absl::InternalError(
        "host memory ran out while loading; close other programs or lower --threads");
  }
  return uploader.status();
}

}  // namespace

absl::StatusOr<DeviceLayer> UploadLayer(const LayerWeights& source, const ModelSpec& spec,
                                        int index, Device& device) {
  WeightUploader uploader(device);
  DeviceLayer layer = PutLayer(source, spec, index, KvFormat::kF16, uploader);
  SPILLWAY_RETURN_IF_ERROR(uploader.status());
  return layer;
}

absl::StatusOr<DeviceWeights> UploadWeights(const ModelSource& model, Device& device,
                                            KvFormat kv_format, int threads) {
  DeviceWeights weights;
  weights.layers.resize(model.spec().layers.size());
  const int pieces = static_cast<int>(weights.layers.size()) + 1;
  std::atomic<int> next_piece = 0;
  std::mutex mutex;
  absl::Status status;
  const auto work = [&] {
    WeightUploader uploader(device);
    absl::Status own;
    for (int piece = next_piece++; piece < pieces; piece = next_piece++) {
      own = UploadPiece(model, piece, kv_format, uploader, weights);
      if (!own.ok()) next_piece = pieces;
    }
    const std::scoped_lock lock(mutex);
    status.Update(own);
    weights.bytes += uploader.bytes();
  };
  {
    std::vector<std::jthread> workers(std::clamp(threads, 1, kMostLoaderThreads));
    for (std::jthread& worker : workers) worker = std::jthread(work);
  }
  SPILLWAY_RETURN_IF_ERROR(status);
  return weights;
}

}  // namespace spillway
