#pragma once

// Tensors are used where they lie in the mapped archive. libzip can copy an entry out but does not
// tell where it is, hence this reader, which knows ZIP64 and no compression.

#include <cstdint>
#include <map>
#include <string_view>

#include "base/status.h"

namespace spillway {

struct ZipEntry {
  uint64_t header_offset = 0;
  uint64_t bytes = 0;
  bool stored = true;  // neither compressed nor encrypted
};

// The names point into the archive.
using ZipDirectory = std::map<std::string_view, ZipEntry>;

// The caller puts the file's name before an error's message.
absl::StatusOr<ZipDirectory> ReadZipDirectory(std::string_view archive);
// The part of `archive` that is the entry's content.
absl::StatusOr<std::string_view> FindZipContent(std::string_view archive, const ZipEntry& entry);

}  // namespace spillway
