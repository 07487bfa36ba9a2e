#pragma once

#include <algorithm>
#include <vector>

#include "kernels/api/expert_format.h"

namespace spillway {

// A record is one slice of one expert, packed as ExpertFormat describes. It is the unit that is
// cached and moved. In this numbering, `layer` counts only the layers that have experts.
using RecordId = int;

// The number and the formats of all of a model's records.
struct ExpertLayout {
  int experts = 0;
  int slices = 1;
  std::vector<ExpertFormat> formats;  // for each layer with experts
  std::vector<int> model_layers;      // the model's own index of each

  [[nodiscard]] int layers() const { return static_cast<int>(formats.size()); }
  [[nodiscard]] int layer_records() const { return experts * slices; }
  [[nodiscard]] int records() const { return layers() * layer_records(); }
  [[nodiscard]] RecordId RecordOf(int layer, int expert, int slice) const {
    return (layer * experts + expert) * slices + slice;
  }
  [[nodiscard]] int LayerOf(RecordId record) const { return record / layer_records(); }
  [[nodiscard]] int ExpertOf(RecordId record) const { return record / slices % experts; }
  [[nodiscard]] size_t BytesOf(RecordId record) const {
    return formats[LayerOf(record)].record_bytes();
  }

  [[nodiscard]] size_t max_record_bytes() const {
    size_t largest = 0;
    for (const ExpertFormat& format : formats) largest = std::max(largest, format.record_bytes());
    return largest;
  }
  [[nodiscard]] size_t total_bytes() const {
    size_t total = 0;
    for (const ExpertFormat& format : formats) total += layer_records() * format.record_bytes();
    return total;
  }
};

}  // namespace spillway
