#pragma once

#include <string>
#include <vector>

#include "engine/weights/stored_model.h"

namespace spillway {

// The matrices that have the same job, shape and format.
struct MatrixGroup {
  std::string role;  // "query", "expert down", "head"
  int outputs = 0;
  int inputs = 0;
  MatrixFormat format;
  bool quantizable = false;  // unlike the embeddings and MatrixUse::kSensitive
  bool routed = false;       // they belong to routed experts
  size_t count = 0;
  std::vector<int> layers;  // ascending; empty outside the layers
  std::string claim;        // what the config says instead, if it differs: "8-bit, group 32"
};

// `stored` must be whole.
std::vector<MatrixGroup> GroupMatrices(const StoredModel& stored, const QuantizationConfig& claim);

}  // namespace spillway
