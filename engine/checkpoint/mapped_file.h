#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string_view>

#include "engine/checkpoint/open_file.h"

namespace spillway {

// A whole file, read-only. It stays mapped while any pointer that shares `data` lives. A writer can
// change it meanwhile; see OpenFile::CheckUnchanged.
struct MappedFile {
  std::shared_ptr<const std::byte> data;  // null if the file is empty
  size_t size = 0;
  std::shared_ptr<const OpenFile> source;

  [[nodiscard]] std::string_view text() const {
    return {reinterpret_cast<const char*>(data.get()), size};
  }
};

// Refuses what is not a regular file, and the pointers that Git LFS leaves in place of a file.
absl::StatusOr<MappedFile> MapFile(const std::filesystem::path& path);

// True for a dangling link too, which is a file that went missing rather than one never offered.
bool IsListed(const std::filesystem::path& path);

}  // namespace spillway
