#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>

#include "base/status.h"

namespace spillway {

// Writes a new file from start to end; one that exists already is a failure. After a failure,
// appending does nothing. For one thread.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);

  void Append(const void* data, size_t bytes);
  [[nodiscard]] bool ok() const { return error_ == 0; }
  // Reports the first failure, and removes what a failed write left.
  absl::Status Finish() &&;

 private:
  struct Closer {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };

  std::filesystem::path path_;
  std::unique_ptr<std::FILE, Closer> file_;
  int error_ = 0;
};

absl::Status WriteTextFile(const std::filesystem::path& path, std::string_view text);

}  // namespace spillway
