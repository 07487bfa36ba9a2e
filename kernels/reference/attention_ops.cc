#include <algorithm>
#include <cmath>

#include "kernels/reference/reference_ops.h"
#include "kernels/reference/scalar_math.h"

namespace spillway::reference {
namespace {

// Within a page, value heads follow key heads, as they do within a row of `qkv`.
std::byte* CacheBlock(const KvLayer& cache, int head_dim, size_t page, size_t cached_head) {
  return cache.base + page * cache.page_bytes + cached_head * KvBlockBytes(cache.format, head_dim);
}

size_t HeadOffset(const HeadShape& shape, size_t row, size_t head) {
  return (row * (shape.heads + 2 * shape.kv_heads) + head) * shape.head_dim;
}

void NormaliseHead(std::span<float> head, const float* weight, double epsilon) {
  if (weight == nullptr) return;
  const double rms = std::sqrt(Dot(head, head.data()) / static_cast<double>(head.size()) + epsilon);
  for (size_t i = 0; i < head.size(); ++i) head[i] = static_cast<float>(head[i] / rms * weight[i]);
}

void RotateHead(std::span<float> head, const RopeKvOp& op, int position) {
  const int half = op.rotary_dim / 2;
  for (int i = 0; i < half; ++i) {
    const double angle = static_cast<float>(position) * op.frequencies[i];
    float& first = head[op.adjacent_pairs ? 2 * i : i];
    float& second = head[op.adjacent_pairs ? 2 * i + 1 : i + half];
    const double x = first;
    const double y = second;
    first = static_cast<float>((x * std::cos(angle) - y * std::sin(angle)) * op.rotary_scale);
    second = static_cast<float>((y * std::cos(angle) + x * std::sin(angle)) * op.rotary_scale);
  }
}

// [position][head_dim], from the first position that any row of the sequence sees.
std::vector<float> ReadCachedHead(const AttentionOp& op, const SequenceRows& sequence,
                                  int cached_head) {
  const size_t dim = op.shape.head_dim;
  const int first_seen =
      op.window == 0 ? 0 : std::max(0, sequence.length - sequence.rows - op.window + 1);
  std::vector<float> floats(sequence.length * dim);
  for (int position = first_seen; position < sequence.length; ++position) {
    const int page = op.pages[sequence.first_page + position / kPageTokens];
    ReadKvSlot(op.cache.format, CacheBlock(op.cache, op.shape.head_dim, page, cached_head),
               position % kPageTokens, op.shape.head_dim, &floats[position * dim]);
  }
  return floats;
}

void AttendHead(const AttentionOp& op, int row, int head, int position, const float* keys,
                const float* values) {
  const size_t dim = op.shape.head_dim;
  const std::span query(op.qkv + HeadOffset(op.shape, row, head), dim);
  const int first = op.window == 0 ? 0 : std::max(0, position - op.window + 1);
  std::vector<double> scores;
  for (int p = first; p <= position; ++p) scores.push_back(Dot(query, keys + p * dim) * op.scale);
  const double highest = std::ranges::max(scores);
  std::vector<double> mixed(dim);
  double total = 0;
  for (int p = first; p <= position; ++p) {
    const double weight = std::exp(scores[p - first] - highest);
    total += weight;
    for (size_t i = 0; i < dim; ++i) mixed[i] += weight * values[p * dim + i];
  }
  for (size_t i = 0; i < dim; ++i) {
    const size_t channel = head * dim + i;
    const size_t column = op.output_places == nullptr ? channel : op.output_places[channel];
    StoreElement(op.output, row, column, mixed[i] / total);
  }
}

}  // namespace

void RopeKv(const RopeKvOp& op) {
  const auto [heads, kv_heads, dim] = op.shape;
  for (int row = 0; row < op.rows; ++row) {
    for (int head = 0; head < heads + 2 * kv_heads; ++head) {
      float* source = op.qkv + HeadOffset(op.shape, row, head);
      std::vector<float> channels(source, source + dim);
      if (head < heads + kv_heads) {
        NormaliseHead(channels, head < heads ? op.query_norm : op.key_norm, op.norm_epsilon);
        RotateHead(channels, op, op.positions[row]);
      }
      if (head < heads) {
        std::ranges::copy(channels, source);
        continue;
      }
      if (head < heads + kv_heads && op.key_offsets != nullptr) {
        for (int i = 0; i < dim; ++i) channels[i] -= op.key_offsets[(head - heads) * dim + i];
      }
      WriteKvSlot(op.cache.format, channels.data(), dim,
                  CacheBlock(op.cache, dim, op.row_pages[row], head - heads),
                  op.positions[row] % kPageTokens);
    }
  }
}

void Attention(const AttentionOp& op) {
  const int group = op.shape.heads / op.shape.kv_heads;
  for (const SequenceRows& sequence : std::span(op.sequences, op.sequence_count)) {
    for (int kv_head = 0; kv_head < op.shape.kv_heads; ++kv_head) {
      const std::vector<float> keys = ReadCachedHead(op, sequence, kv_head);
      const std::vector<float> values = ReadCachedHead(op, sequence, op.shape.kv_heads + kv_head);
      for (int i = 0; i < sequence.rows * group; ++i) {
        AttendHead(op, sequence.first_row + i / group, kv_head * group + i % group,
                   sequence.length - sequence.rows + i / group, keys.data(), values.data());
      }
    }
  }
}

void StripGates(const StripGatesOp& op) {
  const size_t dim = op.shape.head_dim;
  const size_t keys_and_values = 2 * dim * op.shape.kv_heads;
  const float* source = op.projected;
  float* target = op.qkv;
  for (int row = 0; row < op.rows; ++row) {
    for (int head = 0; head < op.shape.heads; ++head, source += 2 * dim) {
      target = std::copy_n(source, dim, target);
    }
    target = std::copy_n(source, keys_and_values, target);
    source += keys_and_values;
  }
}

void ApplyGates(const ApplyGatesOp& op) {
  const size_t dim = op.shape.head_dim;
  const size_t width = 2 * dim * (op.shape.heads + op.shape.kv_heads);
  for (int row = 0; row < op.rows; ++row) {
    for (size_t channel = 0; channel < op.shape.heads * dim; ++channel) {
      const float gate = op.projected[row * width + (channel / dim * 2 + 1) * dim + channel % dim];
      const size_t column = op.places == nullptr ? channel : op.places[channel];
      StoreElement(op.attended, row, column, LoadElement(op.attended, row, column) * Sigmoid(gate));
    }
  }
}

}  // namespace spillway::reference
