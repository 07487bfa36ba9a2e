#pragma once

#include <filesystem>
#include <memory>
#include <vector>

#include "base/file.h"
#include "engine/experts/disk/expert_file_format.h"
#include "engine/experts/expert_options.h"
#include "engine/weights/model_source.h"

namespace spillway {

// The disk tier: all of a model's records in one file, which processes may share.
class ExpertFile {
 public:
  // Opens the model's file in options.file_folder. If there is no good one, writes it on `threads`.
  static absl::StatusOr<std::shared_ptr<const ExpertFile>> OpenOrWrite(const ModelSource& model,
                                                                       const ExpertLayout& layout,
                                                                       const ExpertOptions& options,
                                                                       int threads);
  ExpertFile(std::filesystem::path path, ExpertFileFormat format)
      : path_(std::move(path)), format_(std::move(format)), checksums_(format_.records()) {}

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

  // Safe on any thread. `target` is page-aligned. A record that is cut or changed is DataLoss, and
  // the file is then removed, so that the next OpenOrWrite writes it anew.
  absl::Status Read(RecordId record, std::byte* target) const;

 private:
  [[nodiscard]] bool OpenExisting(std::span<std::byte> front);
  absl::Status WriteRecords(const ModelSource& model, const ExpertLayout& layout,
                            const File& target, int threads);
  absl::Status WriteFront(std::span<std::byte> front, const File& target) const;

  std::filesystem::path path_;
  ExpertFileFormat format_;
  std::vector<uint64_t> checksums_;
  File file_;
};

}  // namespace spillway
