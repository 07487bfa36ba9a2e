#pragma once

// File access that keeps the content out of the page cache, so that RAM does not hold it twice. It
// uses O_DIRECT where that works, and otherwise drops the pages after each transfer.

#include <filesystem>
#include <span>
#include <system_error>

#include "base/file.h"

namespace spillway {

// `flags` are those of open(2). The file must be a regular one.
[[nodiscard]] std::error_code OpenUncached(const std::filesystem::path& path, int flags,
                                           File& file);

// For O_DIRECT to apply, addresses, offsets and sizes must be multiples of 4096.
[[nodiscard]] std::error_code ReadUncached(const File& file, size_t offset,
                                           std::span<std::byte> target);
[[nodiscard]] std::error_code WriteUncached(const File& file, size_t offset,
                                            std::span<const std::byte> source);

}  // namespace spillway
