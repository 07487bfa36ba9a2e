#include "engine/runtime/device_weights.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <mutex>
#include <numeric>
#include <thread>

#include "engine/runtime/fusion.h"
#include "engine/runtime/key_offsets.h"

namespace spillway {
namespace {

// Each holds a layer or two in host memory.
constexpr int kMostLoaderThreads = 12;

// No normalised value exceeds the square root of the width.
bool OutputFitsHalf(const NormWeights& norm) {
  const float largest = std::sqrt(static_cast<float>(norm.weight.size()));
  for (size_t i = 0; i < norm.weight.size(); ++i) {
    const float bias = norm.bias.empty() ? 0 : norm.bias[i];
    if (largest * std::abs(norm.weight[i]) + std::abs(bias) > kLargestHalf) return false;
  }
  return true;
}

std::vector<int32_t> Counting(int count) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

std::vector<int32_t> Inverse(std::span<const int32_t> order) {
  std::vector<int32_t> places(order.size());
  for (size_t place = 0; place < order.size(); ++place)
    places[order[place]] = static_cast<int32_t>(place);
  return places;
}

// Uploads on one thread. After a failure it does nothing more, and keeps the error.
class Uploader {
 public:
  Uploader(Device& device, KvFormat kv_format) : device_(device), kv_format_(kv_format) {}

  [[nodiscard]] const absl::Status& status() const { return status_; }
  [[nodiscard]] size_t bytes() const { return bytes_; }

  void UploadOuter(const OuterWeights& outer, const ModelSpec& spec, DeviceWeights& weights) {
    // A tied head reads the final norm's output; a table that is only looked up has no input.
    const bool fits_half = outer.head.has_value() || OutputFitsHalf(outer.final_norm);
    weights.embedding = Put(outer.embedding, {.input_fits_half = fits_half, .is_embedding = true});
    if (outer.position_embedding) {
      weights.position_embedding =
          Put(*outer.position_embedding, {.input_fits_half = true, .is_embedding = true});
    }
    weights.rotary_frequencies = PutVector<float>(spec.rotary.frequencies);
    weights.final_norm = Put(outer.final_norm);
    weights.head = outer.head ? PutAfter(outer.final_norm, *outer.head)
                              : NormedLinear{.linear = {.matrix = weights.embedding}};
  }

  DeviceLayer UploadLayer(const LayerWeights& source, const ModelSpec& spec) {
    DeviceLayer layer;
    if (OutputsOf(source.attention_output.matrix) > 0) PutAttention(source, layer);
    if (kv_format_ == KvFormat::kInt8)
      layer.key_offsets = PutVector<float>(KeyOffsets(spec, source));
    layer.ffn_norm = Put(source.ffn_norm);
    if (source.router) layer.router = PutAfter(source.ffn_norm, *source.router);
    if (source.shared_expert_gate)
      layer.shared_expert_gate.push_back(PutAfter(source.ffn_norm, *source.shared_expert_gate));
    if (OutputsOf(source.down.matrix) > 0) PutFeedForward(source, layer);
    return layer;
  }

 private:
  template <typename T>
  DeviceVector<T> PutVector(std::span<const T> values) {
    if (values.empty() || !status_.ok()) return {};
    absl::StatusOr<Buffer> buffer = device_.UploadBytes(values.data(), values.size_bytes());
    status_ = buffer.status();
    bytes_ += values.size_bytes();
    return {std::move(buffer).value_or(nullptr)};
  }

  std::shared_ptr<DeviceMatrix> Put(const Matrix& matrix, const UploadOptions& options) {
    if (!status_.ok()) return nullptr;
    auto uploaded = device_.Upload(matrix, options);
    status_ = uploaded.status();
    if (!status_.ok()) return nullptr;
    bytes_ += (*uploaded)->bytes();
    return *std::move(uploaded);
  }

  DeviceNorm Put(const NormWeights& norm) {
    return {PutVector<float>(norm.weight), PutVector<float>(norm.bias)};
  }

  DeviceLinear Put(const LinearWeights& linear, const UploadOptions& options) {
    return {Put(linear.matrix, options), PutVector<float>(linear.bias)};
  }

  NormedLinear PutAfter(const NormWeights& norm, const LinearWeights& linear) {
    return {Put(linear, {.input_fits_half = OutputFitsHalf(norm), .input_is_ordered = true}),
            PutVector(InputOrderOf(linear.matrix)),
            PutVector<int32_t>(Inverse(InputOrderOf(linear.matrix)))};
  }

  void PutAttention(const LayerWeights& source, DeviceLayer& layer) {
    layer.attention_norm = Put(source.attention_norm);
    const std::array parts = {&source.query, &source.key, &source.value};
    if (CanSelectOutputs(parts)) {
      const int outputs = OutputsOf(source.query.matrix) + 2 * OutputsOf(source.key.matrix);
      layer.qkv.push_back(PutAfter(source.attention_norm, SelectOutputs(parts, Counting(outputs))));
    } else {
      for (const LinearWeights* part : parts)
        layer.qkv.push_back(PutAfter(source.attention_norm, *part));
    }
    layer.query_norm = PutVector<float>(source.query_norm);
    layer.key_norm = PutVector<float>(source.key_norm);
    layer.attention_places =
        PutVector<int32_t>(Inverse(InputOrderOf(source.attention_output.matrix)));
    // Attention averages cached values, which all fit float16.
    layer.attention_output =
        Put(source.attention_output, {.input_fits_half = true, .input_is_ordered = true});
  }

  // Where it can, this computes the hidden channels in the order that `down` reads them.
  void PutFeedForward(const LayerWeights& source, DeviceLayer& layer) {
    layer.gated = source.gate.has_value();
    std::vector parts = {&source.up};
    if (source.gate) parts.insert(parts.begin(), &*source.gate);
    const int width = OutputsOf(source.up.matrix);
    const std::span<const int32_t> down_order = InputOrderOf(source.down.matrix);
    const bool fused = layer.gated && CanSelectOutputs(parts);
    const bool reordered =
        !down_order.empty() && std::ranges::all_of(parts, [](const LinearWeights* part) {
          return CanSelectOutputs({&part, 1});
        });
    if (fused) {
      std::vector<int32_t> picks;
      for (int place = 0; place < width; ++place) {
        const int32_t channel = reordered ? down_order[place] : place;
        picks.insert(picks.end(), {channel, width + channel});
      }
      layer.ffn_input.push_back(PutAfter(source.ffn_norm, SelectOutputs(parts, picks)));
    } else if (const auto both =
                   source.gate ? InterleaveOutputGroups(*source.gate, source.up) : std::nullopt) {
      layer.ffn_input.push_back(PutAfter(source.ffn_norm, *both));
    } else {
      for (const LinearWeights* part : parts) {
        layer.ffn_input.push_back(
            reordered ? PutAfter(source.ffn_norm, SelectOutputs({&part, 1}, down_order))
                      : PutAfter(source.ffn_norm, *part));
      }
    }
    layer.down = Put(source.down, {.input_is_ordered = reordered});
  }

  Device& device_;
  KvFormat kv_format_;
  absl::Status status_;
  size_t bytes_ = 0;
};

// Piece 0 is the outer weights, which are the largest and so start first.
absl::Status UploadPiece(const ModelSource& model, int piece, Uploader& uploader,
                         DeviceWeights& weights) {
  try {
    if (piece == 0) {
      SPILLWAY_ASSIGN_OR_RETURN(const OuterWeights outer, model.ReadOuter());
      uploader.UploadOuter(outer, model.spec(), weights);
    } else {
      SPILLWAY_ASSIGN_OR_RETURN(const LayerWeights layer, model.ReadLayer(piece - 1));
      weights.layers[piece - 1] = uploader.UploadLayer(layer, model.spec());
    }
  } catch (const std::bad_alloc&) {
    return absl::InternalError(
        "host memory ran out while loading; close other programs or lower --threads");
  }
  return uploader.status();
}

}  // namespace

absl::StatusOr<DeviceLayer> UploadLayer(const LayerWeights& source, const ModelSpec& spec,
                                        Device& device) {
  Uploader uploader(device, KvFormat::kF16);
  DeviceLayer layer = uploader.UploadLayer(source, spec);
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
    Uploader uploader(device, kv_format);
    absl::Status own;
    for (int piece = next_piece++; piece < pieces; piece = next_piece++) {
      own = UploadPiece(model, piece, uploader, weights);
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
