#pragma once

#include <string>
#include <vector>

#include "engine/models/checkpoint_source.h"

namespace spillway {

// The parts of a checkpoint, classified by what quantizing does with each.
struct SourceParts {
  // Their matrices are rewritten. Matrices that the checkpoint's producer fused are split again.
  std::vector<StoredLayer> layers;
  std::optional<StoredLinear> quantized_head;       // it is written dense
  std::optional<StoredMatrix> quantized_embedding;  // likewise
  TensorMap copied;                                 // norms, embeddings, a vision tower
  std::vector<std::string> dense_modules;           // the linear ones among the copied
  std::vector<std::string> left_out;                // quantized modules outside the text model
  size_t bytes = 0;
};

SourceParts ClassifySource(const StoredCheckpoint& checkpoint);

// The size of the tensors that hold a matrix and its bias in the source.
size_t SourceBytes(const StoredCheckpoint& checkpoint, const StoredLinear& linear);

}  // namespace spillway
