#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>

#include "kernels/api/status.h"

namespace spillway {

// A regular file, open for reading. Its size and time are those at opening. For any thread.
class OpenFile {
 public:
  static absl::StatusOr<std::shared_ptr<const OpenFile>> Open(const std::filesystem::path& path);

  ~OpenFile();
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] uint64_t modified_nanoseconds() const { return modified_nanoseconds_; }

  // Fails if the file has since been cut short.
  absl::Status Read(size_t offset, size_t bytes, void* target) const;
  // Null if the file is empty. The mapping does not keep the file open.
  [[nodiscard]] absl::StatusOr<std::shared_ptr<const std::byte>> Map() const;

 private:
  explicit OpenFile(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path path_;
  int descriptor_ = -1;
  size_t size_ = 0;
  uint64_t modified_nanoseconds_ = 0;
};

}  // namespace spillway
