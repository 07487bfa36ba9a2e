#pragma once

#include "kernels/cpu/simd/vector/vector_math.h"

namespace spillway::SPILLWAY_TARGET {

inline float MeanOf(const float* values, int count) {
  Floats sums{};
  for (int i = 0; i < count; i += kLanes) sums += LoadUpTo(values + i, count - i);
  return SumOfLanes(sums) / static_cast<float>(count);
}

inline float InverseDeviation(const float* values, int count, float mean, float epsilon) {
  Floats squares{};
  for (int i = 0; i < count; i += kLanes) {
    const Floats centred = LoadUpTo(values + i, count - i, mean) - mean;
    squares = MulAdd(centred, centred, squares);
  }
  return 1 / std::sqrt(SumOfLanes(squares) / static_cast<float>(count) + epsilon);
}

inline void NormRow(const NormOp& op, int row) {
  const size_t source = op.source_rows == nullptr ? row : op.source_rows[row];
  const float* input = op.input + source * op.width;
  const float mean = op.kind == NormKind::kLayer ? MeanOf(input, op.width) : 0;
  const float factor = InverseDeviation(input, op.width, mean, op.epsilon);
  for (int i = 0; i < op.width; i += kLanes) {
    Floats result = (LoadOrdered(input, op.output_order, i, op.width) - mean) * factor *
                    LoadOrdered(op.weight, op.output_order, i, op.width);
    if (op.bias != nullptr) result += LoadOrdered(op.bias, op.output_order, i, op.width);
    StoreOutput(result, op.output, row, i, op.width - i);
  }
}

inline void GateRow(const GateOp& op, int row) {
  const float* gate = op.gate_and_up + static_cast<size_t>(row) * 2 * op.width;
  for (int i = 0; i < op.width; i += kLanes) {
    const int left = op.width - i;
    const Floats up = LoadUpTo(gate + op.width + i, left);
    StoreOutput(Activate(op.activation, LoadUpTo(gate + i, left)) * up, op.output, row, i, left);
  }
}

// The reverse of StorePlaced.
inline Floats LoadPlaced(const Rows& rows, const int32_t* places, size_t row, int channel,
                         int available) {
  const size_t size = SizeOf(rows.dtype);
  const std::byte* start = static_cast<const std::byte*>(rows.data) + row * rows.stride * size;
  if (rows.dtype == DType::kF32) [[likely]] {
    return LoadOrdered(reinterpret_cast<const float*>(start), places, channel, channel + available);
  }
  std::array<float, kLanes> values{};
  for (int lane = 0; lane < std::min(available, kLanes); ++lane) {
    const int column = places == nullptr ? channel + lane : places[channel + lane];
    ToFloats(rows.dtype, start + column * size, 1, &values[lane]);
  }
  return Load(values.data());
}

inline void ApplyGatesRow(const ApplyGatesOp& op, int row) {
  const auto [heads, kv_heads, dim] = op.shape;
  const float* gates = op.projected + static_cast<size_t>(row) * 2 * (heads + kv_heads) * dim + dim;
  for (int head = 0; head < heads; ++head, gates += 2 * dim) {
    for (int i = 0; i < dim; i += kLanes) {
      const int channel = head * dim + i;
      const Floats gate = LoadUpTo(gates + i, dim - i);
      // Exp alone would hide a NaN.
      const Floats divisor = gate <= kInfinity ? 1 + Exp(-gate) : gate;
      const Floats attended = LoadPlaced(op.attended, op.places, row, channel, dim - i);
      StorePlaced(attended / divisor, op.attended, op.places, row, channel, dim - i);
    }
  }
}

inline void NormHead(float* head, int dim, const float* weight, float epsilon) {
  if (weight == nullptr) return;
  const float factor = InverseDeviation(head, dim, 0, epsilon);
  for (int i = 0; i < dim; ++i) head[i] *= factor * weight[i];
}

inline void RotateAdjacent(float* channels, int pairs, Floats sine, Floats cosine) {
  for (int i = 0; i < pairs; ++i) {
    const float x = channels[2 * i];
    const float y = channels[2 * i + 1];
    channels[2 * i] = x * cosine[i] - y * sine[i];
    channels[2 * i + 1] = y * cosine[i] + x * sine[i];
  }
}

inline void RotateHeads(const RopeKvOp& op, float* heads, int position) {
  const int half = op.rotary_dim / 2;
  for (int i = 0; i < half; i += kLanes) {
    const int left = half - i;
    const FloatsPair turn =
        SineAndCosine(LoadUpTo(op.frequencies + i, left) * static_cast<float>(position));
    const Floats sine = turn[0] * op.rotary_scale;
    const Floats cosine = turn[1] * op.rotary_scale;
    for (int head = 0; head < op.shape.heads + op.shape.kv_heads; ++head) {
      float* channels = heads + head * op.shape.head_dim;
      if (op.adjacent_pairs) {
        RotateAdjacent(channels + 2 * i, std::min(left, kLanes), sine, cosine);
        continue;
      }
      const Floats x = LoadUpTo(channels + i, left);
      const Floats y = LoadUpTo(channels + i + half, left);
      StoreUpTo(x * cosine - y * sine, channels + i, left);
      StoreUpTo(y * cosine + x * sine, channels + i + half, left);
    }
  }
}

inline void SaturateToHalves(const float* values, int count, uint16_t* target) {
  int i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    StoreHalves(Min(Splat(kMaxHalf), Max(Splat(-kMaxHalf), Load(values + i))), target + i);
  }
  if (i < count) FromFloats(values + i, count - i, DType::kF16, target + i);
}

inline void CacheAsInt8(const RopeKvOp& op, int row, float* keys_and_values) {
  const int dim = op.shape.head_dim;
  if (op.key_offsets != nullptr) {
    for (int i = 0; i < op.shape.kv_heads * dim; ++i) keys_and_values[i] -= op.key_offsets[i];
  }
  std::byte* page = op.cache.base + op.row_pages[row] * op.cache.page_bytes;
  for (size_t head = 0; head < size_t{2} * op.shape.kv_heads; ++head) {
    WriteKvSlot(KvFormat::kInt8, keys_and_values + head * dim, dim,
                page + head * KvBlockBytes(KvFormat::kInt8, dim), op.positions[row] % kPageTokens);
  }
}

inline void RopeRow(const RopeKvOp& op, int row) {
  const auto [heads, kv_heads, dim] = op.shape;
  const size_t head_size = dim;
  float* qkv = op.qkv + row * head_size * (heads + 2 * kv_heads);
  for (int head = 0; head < heads + kv_heads; ++head) {
    NormHead(qkv + head * head_size, dim, head < heads ? op.query_norm : op.key_norm,
             op.norm_epsilon);
  }
  RotateHeads(op, qkv, op.positions[row]);
  if (op.cache.format == KvFormat::kInt8) {
    CacheAsInt8(op, row, qkv + heads * head_size);
    return;
  }
  auto* page = reinterpret_cast<uint16_t*>(op.cache.base + op.row_pages[row] * op.cache.page_bytes);
  for (int head = 0; head < 2 * kv_heads; ++head) {
    const int slot = head * kPageTokens + op.positions[row] % kPageTokens;
    SaturateToHalves(qkv + (heads + head) * head_size, dim, page + slot * head_size);
  }
}

}  // namespace spillway::SPILLWAY_TARGET
