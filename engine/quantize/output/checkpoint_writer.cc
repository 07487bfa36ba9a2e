#include "engine/quantize/output/checkpoint_writer.h"

#include <map>
#include <optional>

#include "engine/checkpoint/weights_names.h"
#include "engine/quantize/output/companion_files.h"
#include "engine/quantize/output/output_file.h"
#include "engine/quantize/output/packing.h"
#include "engine/quantize/output/shard_file.h"
#include "engine/quantize/output/written_config.h"

namespace spillway {
namespace {

class ShardedWriter final : public CheckpointWriter {
 public:
  ShardedWriter(std::filesystem::path folder, const OutputFormat& format, size_t shard_bytes)
      : folder_(std::move(folder)), format_(format), shard_bytes_(shard_bytes) {
    format_.act_order = false;  // until a matrix needs it, since some servers refuse it
  }

  absl::Status AddPacked(const std::string& module, const QuantizedMatrix& matrix,
                         Precision precision, const Tensor* bias) override {
    std::vector<NamedTensor> tensors = PackMatrix(matrix, precision, format_, buffers_.get());
    if (bias != nullptr) tensors.push_back({"bias", *bias});
    for (NamedTensor& named : tensors) named.name.insert(0, module + ".");
    modules_.push_back({module, precision});
    format_.act_order = format_.act_order || HasScatteredGroups(matrix);
    return AddToOneShard(tensors);
  }

  absl::Status AddTensor(const std::string& name, const Tensor& tensor) override {
    const NamedTensor named{name, tensor};
    return AddToOneShard({&named, 1});
  }

  void NoteDense(const std::string& module) override { modules_.push_back({module}); }

  absl::StatusOr<size_t> Finish(const SourceFolders& source) override {
    SPILLWAY_RETURN_IF_ERROR(FinishShard());
    std::error_code error;
    std::filesystem::create_directory(folder_ / kUnverifiedFolder, error);
    for (int shard = 1; shard <= shards_ && !error; ++shard) {
      std::filesystem::rename(DraftPath(shard), folder_ / ShardName(shard), error);
    }
    if (error) return CannotWrite(folder_, error);
    if (shards_ > 1) {
      SPILLWAY_RETURN_IF_ERROR(WriteTextFile(folder_ / "model.safetensors.index.json", Index()));
    }
    SPILLWAY_RETURN_IF_ERROR(CopyCompanionFiles(source, folder_));
    SPILLWAY_RETURN_IF_ERROR(WriteConfigs(folder_, source, format_, modules_));
    return file_bytes_;
  }

 private:
  // No reader takes this for weights.
  [[nodiscard]] std::filesystem::path DraftPath(int shard) const {
    return folder_ / fmt::format("shard-{}", shard);
  }

  [[nodiscard]] std::string ShardName(int shard) const {
    if (shards_ == 1) return "model.safetensors";
    return fmt::format("model-{:05}-of-{:05}.safetensors", shard, shards_);
  }

  absl::Status AddToOneShard(std::span<const NamedTensor> tensors) {
    if (shard_ && !shard_->HasRoomFor(tensors)) SPILLWAY_RETURN_IF_ERROR(FinishShard());
    if (!shard_) shard_.emplace(DraftPath(++shards_), shard_bytes_);
    for (const auto& [name, tensor] : tensors) {
      if (!shard_of_.emplace(name, shards_).second) {
        return InvalidArgument("the model would have two tensors named {}; remove one of them",
                               name);
      }
      tensor_bytes_ += tensor.bytes;
    }
    return shard_->Add(tensors);
  }

  absl::Status FinishShard() {
    if (!shard_) return absl::OkStatus();
    SPILLWAY_ASSIGN_OR_RETURN(const size_t bytes, std::move(*shard_).Finish());
    shard_.reset();
    file_bytes_ += bytes;
    return absl::OkStatus();
  }

  [[nodiscard]] std::string Index() const {
    std::string text = fmt::format(
        "{{\n  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{", tensor_bytes_);
    for (const auto& [name, shard] : shard_of_) {
      text += fmt::format("\n    {}: \"{}\",", JsonQuoted(name), ShardName(shard));
    }
    text.pop_back();
    return text + "\n  }\n}\n";
  }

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

}  // namespace

std::unique_ptr<CheckpointWriter> MakeCheckpointWriter(std::filesystem::path folder,
                                                       const OutputFormat& format,
                                                       size_t shard_bytes) {
  return std::make_unique<ShardedWriter>(std::move(folder), format, shard_bytes);
}

}  // namespace spillway
