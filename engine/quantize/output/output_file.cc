#include "engine/quantize/output/output_file.h"

#include "base/file.h"

namespace spillway {

absl::Status CannotWrite(const std::filesystem::path& path, std::error_code error) {
  return InvalidArgument("cannot write {}: {}; {}choose another --out", path.string(),
                         error.message(), IsDiskFull(error) ? "free some space or " : "");
}

absl::Status CannotCreate(const std::filesystem::path& path, std::error_code error) {
  return InvalidArgument("cannot write {}: {}; choose another folder", path.string(),
                         error.message());
}

absl::Status WriteTextFile(const std::filesystem::path& path, std::string_view text) {
  const std::error_code error = WriteNewFile(path, text);
  return error ? CannotCreate(path, error) : absl::OkStatus();
}

}  // namespace spillway
