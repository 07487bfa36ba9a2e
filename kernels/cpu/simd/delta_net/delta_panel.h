#pragma once

// DeltaNet's recurrence. The columns of a head's matrix are independent, so they are stored and
// advanced a panel at a time, [key_dim][kPanelWidth], which stays in the first-level cache.

#include "kernels/cpu/simd/vector/primitives.h"

namespace spillway::SPILLWAY_TARGET {

// One row's inputs for one head. S is the head's matrix, as in DeltaNetOp.
struct DeltaRow {
  float* query;
  float* key;
  float* values;  // padded to whole panels; S^T q takes their place
  float decay;
  float beta;
};

inline FloatsPair MultiplyPanelByKey(const float* panel, const float* key, int key_dim) {
  Floats low{};
  Floats high{};
  for (int i = 0; i < key_dim; ++i, panel += kPanelWidth) {
    low = MulAdd(Load(panel), Splat(key[i]), low);
    high = MulAdd(Load(panel + kLanes), Splat(key[i]), high);
  }
  return {low, high};
}

// `predicted` is S^T k for this row. The same pass computes and returns it for `next_key`, or after
// the last row prefetches the next panel.
template <bool kLast>
FloatsPair AdvancePanelOneRow(float* panel, int key_dim, const DeltaRow& row, int column,
                              FloatsPair predicted, const float* next_key) {
  const float* query = row.query;
  const float* key = row.key;
  const Floats decay = Splat(row.decay);
  const size_t panel_floats = static_cast<size_t>(key_dim) * kPanelWidth;
  float* values = row.values + column;
  const FloatsPair corrections = {row.beta * (Load(values) - decay * predicted[0]),
                                  row.beta * (Load(values + kLanes) - decay * predicted[1])};
  FloatsPair read{};
  FloatsPair next{};
  for (int i = 0; i < key_dim; ++i, panel += kPanelWidth) {
    const Floats k = Splat(key[i]);
    const Floats q = Splat(query[i]);
    const Floats next_k = kLast ? Floats{} : Splat(next_key[i]);
    SPILLWAY_UNROLL
    for (int half = 0; half < 2; ++half) {
      float* elements = panel + half * kLanes;
      const Floats updated = MulAdd(k, corrections[half], decay * Load(elements));
      Store(updated, elements);
      read[half] = MulAdd(updated, q, read[half]);
      if constexpr (kLast) {
        __builtin_prefetch(elements + panel_floats, 1, 2);
      } else {
        next[half] = MulAdd(updated, next_k, next[half]);
      }
    }
  }
  Store(read[0], values);
  Store(read[1], values + kLanes);
  return next;
}

inline void AdvancePanel(float* panel, int key_dim, std::span<const DeltaRow> rows, int column) {
  FloatsPair predicted = MultiplyPanelByKey(panel, rows[0].key, key_dim);
  for (size_t i = 0; i + 1 < rows.size(); ++i) {
    predicted =
        AdvancePanelOneRow<false>(panel, key_dim, rows[i], column, predicted, rows[i + 1].key);
  }
  AdvancePanelOneRow<true>(panel, key_dim, rows.back(), column, predicted, nullptr);
}

// A last panel that is not whole is stored without padding, and is advanced in `spare_panel`.
inline void AdvanceMatrix(float* matrix, const DeltaShape& shape, std::span<const DeltaRow> rows,
                          float* spare_panel) {
  const size_t keys = shape.key_dim;
  int column = 0;
  for (; column + kPanelWidth <= shape.value_dim; column += kPanelWidth) {
    AdvancePanel(matrix + column * keys, shape.key_dim, rows, column);
  }
  const size_t width = shape.value_dim - column;
  if (width == 0) return;
  float* stored = matrix + column * keys;
  std::fill_n(spare_panel, keys * kPanelWidth, 0.0F);
  for (size_t i = 0; i < keys; ++i) {
    std::copy_n(stored + i * width, width, spare_panel + i * kPanelWidth);
  }
  AdvancePanel(spare_panel, shape.key_dim, rows, column);
  for (size_t i = 0; i < keys; ++i) {
    std::copy_n(spare_panel + i * kPanelWidth, width, stored + i * width);
  }
}

}  // namespace spillway::SPILLWAY_TARGET
