#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "base/status.h"
#include "engine/checkpoint/tensor.h"
#include "engine/quantize/output/companion_files.h"
#include "engine/quantize/output/module_rules.h"
#include "engine/quantize/output/output_format.h"
#include "engine/quantize/output/shard_file.h"
#include "kernels/api/matrix.h"

namespace spillway {

// Writes a model folder as its tensors arrive, and keeps none in memory. Not thread-safe.
class CheckpointWriter {
 public:
  // `folder` exists and is empty. A shard exceeds `shard_bytes` only to hold one large tensor.
  CheckpointWriter(std::filesystem::path folder, const OutputFormat& format, size_t shard_bytes);

  // `module` is a path such as "model.layers.0.mlp.up_proj". `precision` came from FitPrecision.
  // `bias` may be null.
  absl::Status AddPacked(const std::string& module, const QuantizedMatrix& matrix,
                         Precision precision, const Tensor* bias);
  // Writes any tensor unchanged.
  absl::Status AddTensor(const std::string& name, const Tensor& tensor);
  // Makes the config tell readers to leave this linear module dense. A module that has others under
  // it, such as "model.visual", stands for them all.
  void NoteDense(const std::string& module) { modules_.push_back({module}); }

  // Completes the shards and their index, writes the config and copies the other files. Returns
  // the size of the shards. config.json waits in kUnverifiedFolder for StagedFolder::Commit; until
  // then, OpenModel needs that folder as its base.
  absl::StatusOr<size_t> Finish(const SourceFolders& source);

 private:
  // No reader takes a file of this name for weights.
  [[nodiscard]] std::filesystem::path DraftPath(int shard) const;
  [[nodiscard]] std::string ShardName(int shard) const;
  absl::Status AddToOneShard(std::span<const NamedTensor> tensors);
  absl::Status FinishShard();
  [[nodiscard]] std::string Index() const;

  std::filesystem::path folder_;
  OutputFormat format_;
  size_t shard_bytes_;
  std::shared_ptr<BufferPool> buffers_ = std::make_shared<BufferPool>();
  std::optional<ShardFile> shard_;
  int shards_ = 0;
  std::map<std::string, int> shard_of_;
  size_t tensor_bytes_ = 0;
  size_t file_bytes_ = 0;
  WrittenModules modules_;
};

}  // namespace spillway
