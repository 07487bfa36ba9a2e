#pragma once

#include <filesystem>
#include <string_view>
#include <system_error>

#include "base/status.h"

namespace spillway {

// The message for a failed write under --out, with the remedy that suits the error.
absl::Status CannotWrite(const std::filesystem::path& path, std::error_code error);

// The message for a failed WriteNewFile. It names no flag, since `bench` writes models too.
absl::Status CannotCreate(const std::filesystem::path& path, std::error_code error);

// Fails if the file exists. A failed write leaves no file behind.
absl::Status WriteTextFile(const std::filesystem::path& path, std::string_view text);

}  // namespace spillway
