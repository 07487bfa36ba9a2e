#include "engine/checkpoint/mapped_file.h"

#include <system_error>

namespace spillway {

absl::StatusOr<MappedFile> MapFile(const std::filesystem::path& path) {
  MappedFile file;
  SPILLWAY_ASSIGN_OR_RETURN(file.source, OpenFile::Open(path));
  SPILLWAY_ASSIGN_OR_RETURN(file.data, file.source->Map());
  file.size = file.source->size();
  if (file.text().starts_with("version https://git-lfs")) {
    return InvalidArgument("{} is a Git LFS pointer, not the file; run `git lfs pull` there",
                           path.string());
  }
  return file;
}

bool IsListed(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::exists(std::filesystem::symlink_status(path, error));
}

}  // namespace spillway
