#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "engine/checkpoint/tensor.h"
#include "engine/quantize/output/output_format.h"
#include "kernels/api/matrix.h"

namespace spillway {

// The folders from which the config, tokenizer and template come. `base` may be empty, and
// supplies only what `model` lacks.
struct SourceFolders {
  std::filesystem::path model;
  std::filesystem::path base;
};

// Writes a model folder as its tensors come, keeping none in memory. For one thread.
class CheckpointWriter {
 public:
  virtual ~CheckpointWriter() = default;

  // `module` is a path such as "model.layers.0.mlp.up_proj". `precision` came from FitPrecision.
  // `bias` may be null.
  virtual absl::Status AddPacked(const std::string& module, const QuantizedMatrix& matrix,
                                 Precision precision, const Tensor* bias) = 0;
  // Any tensor, as it is.
  virtual absl::Status AddTensor(const std::string& name, const Tensor& tensor) = 0;
  // A linear module whose weight is added as a tensor. The config tells readers to leave it dense.
  // A module that has others under it, such as "model.visual", stands for them all.
  virtual void NoteDense(const std::string& module) = 0;

  // Completes the shards and their index, writes the config and copies the other files. Returns
  // the size of the shards. config.json waits in kUnverifiedFolder for StagedFolder::Commit; until
  // then, OpenModel needs that folder as its base.
  virtual absl::StatusOr<size_t> Finish(const SourceFolders& source) = 0;
};

// `folder` exists and is empty. A shard exceeds `shard_bytes` only to hold one large tensor.
std::unique_ptr<CheckpointWriter> MakeCheckpointWriter(std::filesystem::path folder,
                                                       const OutputFormat& format,
                                                       size_t shard_bytes);

}  // namespace spillway
