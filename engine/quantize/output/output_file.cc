#include "engine/quantize/output/output_file.h"

#include <cerrno>
#include <system_error>
#include <utility>

namespace spillway {

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "wbxe")), error_(file_ ? 0 : errno) {}

void OutputFile::Append(const void* data, size_t bytes) {
  if (ok() && std::fwrite(data, 1, bytes, file_.get()) != bytes) error_ = errno;
}

absl::Status OutputFile::Finish() && {
  const bool created = file_ != nullptr;
  if (created && std::fclose(file_.release()) != 0 && ok()) error_ = errno;
  if (ok()) return absl::OkStatus();
  std::error_code ignored;
  if (created) std::filesystem::remove(path_, ignored);
  return InvalidArgument("cannot write {}: {}; choose another folder", path_.string(),
                         std::generic_category().message(error_));
}

absl::Status WriteTextFile(const std::filesystem::path& path, std::string_view text) {
  OutputFile file(path);
  file.Append(text.data(), text.size());
  return std::move(file).Finish();
}

}  // namespace spillway
