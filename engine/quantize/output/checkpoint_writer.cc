#include "engine/quantize/output/checkpoint_writer.h"

#include "engine/checkpoint/weights_names.h"
#include "engine/quantize/output/output_file.h"
#include "engine/quantize/output/packing.h"

namespace spillway {

CheckpointWriter::CheckpointWriter(std::filesystem::path folder, const OutputFormat& format,
                                   size_t shard_bytes)
    : folder_(std::move(folder)), format_(format), shard_bytes_(shard_bytes) {
  format_.act_order = false;  // until a matrix needs it, since some servers refuse it
}

absl::Status CheckpointWriter::AddPacked(const std::string& module, const QuantizedMatrix& matrix,
                                         Precision precision, const Tensor* bias) {
  std::vector<NamedTensor> tensors = PackMatrix(matrix, precision, format_, buffers_.get());
  if (bias != nullptr) tensors.push_back({"bias", *bias});
  for (NamedTensor& named : tensors) named.name.insert(0, module + ".");
  modules_.push_back({module, precision});
  format_.act_order = format_.act_order || HasScatteredGroups(matrix);
  return AddToOneShard(tensors);
}

absl::Status CheckpointWriter::AddTensor(const std::string& name, const Tensor& tensor) {
  const NamedTensor named{name, tensor};
  return AddToOneShard({&named, 1});
}

absl::StatusOr<size_t> CheckpointWriter::Finish(const SourceFolders& source) {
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

std::filesystem::path CheckpointWriter::DraftPath(int shard) const {
  return folder_ / fmt::format("shard-{}", shard);
}

std::string CheckpointWriter::ShardName(int shard) const {
  if (shards_ == 1) return "model.safetensors";
  return fmt::format("model-{:05}-of-{:05}.safetensors", shard, shards_);
}

absl::Status CheckpointWriter::AddToOneShard(std::span<const NamedTensor> tensors) {
  if (shard_ && !shard_->HasRoomFor(tensors)) SPILLWAY_RETURN_IF_ERROR(FinishShard());
  if (!shard_) shard_.emplace(DraftPath(++shards_), shard_bytes_);
  for (const auto& [name, tensor] : tensors) {
    if (!shard_of_.emplace(name, shards_).second) {
      return InvalidArgument("the model would have two tensors named {}; remove one of them", name);
    }
    tensor_bytes_ += tensor.bytes;
  }
  return shard_->Add(tensors);
}

absl::Status CheckpointWriter::FinishShard() {
  if (!shard_) return absl::OkStatus();
  SPILLWAY_ASSIGN_OR_RETURN(const size_t bytes, std::move(*shard_).Finish());
  shard_.reset();
  file_bytes_ += bytes;
  return absl::OkStatus();
}

std::string CheckpointWriter::Index() const {
  std::string text = fmt::format(
      "{{\n  \"metadata\": {{\"total_size\": {}}},\n  \"weight_map\": {{", tensor_bytes_);
  for (const auto& [name, shard] : shard_of_) {
    text += fmt::format("\n    {}: \"{}\",", JsonQuoted(name), ShardName(shard));
  }
  text.pop_back();
  return text + "\n  }\n}\n";
}

}  // namespace spillway
