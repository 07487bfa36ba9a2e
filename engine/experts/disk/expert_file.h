#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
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

// Names the files in the expert folder after their weights, and removes stale ones.

// The model's name and fingerprint, and the path and stamp of each of its files. It goes into the
// header, so that a later run can tell whether those weights still exist.
std::string OriginOfExperts(std::string_view model_name, const ModelSource& model);

// Like "Mixtral-8x7B-3f2a09c1d4e5b678.experts".
std::filesystem::path ExpertFileNameFor(std::string_view origin);

// Removes the files whose weights have changed or gone, those of older versions, and the partial
// files of writers that have died. Any file that a process has locked stays, and so does any that
// Spillway did not write under its present name.
void RemoveStaleExpertFiles(const std::filesystem::path& folder);

}  // namespace spillway
