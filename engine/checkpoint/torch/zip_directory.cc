#include "engine/checkpoint/torch/zip_directory.h"

#include <algorithm>

#include "engine/checkpoint/torch/byte_cursor.h"
#include "engine/checkpoint/torch/pickle_machine.h"

namespace spillway {
namespace {

constexpr std::string_view kZipEntryMark = "PK\1\2";
constexpr std::string_view kZipHeaderMark = "PK\3\4";
constexpr std::string_view kZipEndMark = "PK\5\6";
constexpr std::string_view kZip64EndMark = "PK\6\6";
constexpr std::string_view kZip64LocatorMark = "PK\6\7";

struct ZipEnd {
  uint64_t entries = 0;
  uint64_t directory_offset = 0;
};

absl::StatusOr<ZipEnd> ReadZipEnd(std::string_view archive) {
  constexpr size_t kEndBytes = 22;
  constexpr size_t kLongestComment = 0xFFFF;
  constexpr size_t kLocatorBytes = 20;
  const size_t first = archive.size() - std::min(archive.size(), kEndBytes + kLongestComment);
  const std::string_view tail = archive.substr(first);
  const size_t found = tail.size() < kEndBytes ? std::string_view::npos
                                               : tail.rfind(kZipEndMark, tail.size() - kEndBytes);
  if (found == std::string_view::npos) {
    return InvalidArgument("is cut short at {} bytes; download it again", archive.size());
  }
  const size_t end = first + found;
  ByteCursor locator(archive, end - std::min(end, kLocatorBytes));
  const bool is_zip64 = locator.Take(4) == kZip64LocatorMark;
  locator.Take(4);  // a disk's number
  ByteCursor record(archive, is_zip64 ? locator.Number(8) : end);
  const bool marked = record.Take(4) == (is_zip64 ? kZip64EndMark : kZipEndMark);
  record.Take(is_zip64 ? 28 : 6);  // versions and disks
  const uint64_t entries = record.Number(is_zip64 ? 8 : 2);
  record.Take(is_zip64 ? 8 : 4);  // the directory's size
  const uint64_t offset = record.Number(is_zip64 ? 8 : 4);
  if (!marked || record.overran()) return DamagedTorchFile("its ZIP64 record is missing");
  return ZipEnd{entries, offset};
}

// Returns the ZIP64 field among an entry's extra fields, or an empty view.
std::string_view FindZip64Field(std::string_view extras) {
  for (ByteCursor fields(extras); fields.left() > 0;) {
    const uint64_t id = fields.Number(2);
    const std::string_view field = fields.Take(fields.Number(2));
    if (id == 1) return field;
  }
  return {};
}

bool ReadZipEntry(ByteCursor& record, ZipDirectory& directory) {
  if (record.Take(4) != kZipEntryMark) return false;
  record.Take(4);  // versions
  const bool encrypted = (record.Number(2) & 1) != 0;
  const bool compressed = record.Number(2) != 0;
  record.Take(8);  // time and checksum
  uint64_t stored_bytes = record.Number(4);
  ZipEntry entry{.bytes = record.Number(4)};
  const uint64_t name_bytes = record.Number(2);
  const uint64_t extra_bytes = record.Number(2);
  const uint64_t comment_bytes = record.Number(2);
  record.Take(8);  // disk and attributes
  entry.header_offset = record.Number(4);
  const std::string_view name = record.Take(name_bytes);
  ByteCursor wide(FindZip64Field(record.Take(extra_bytes)));
  record.Take(comment_bytes);
  for (uint64_t* number : {&entry.bytes, &stored_bytes, &entry.header_offset}) {
    if (*number == 0xFFFFFFFF) *number = wide.Number(8);
  }
  entry.stored = !encrypted && !compressed;
  if (entry.stored && stored_bytes != entry.bytes) return false;
  return !record.overran() && !wide.overran() && directory.emplace(name, entry).second;
}

}  // namespace

absl::StatusOr<ZipDirectory> ReadZipDirectory(std::string_view archive) {
  constexpr uint64_t kMostEntries = 1 << 20;
  SPILLWAY_ASSIGN_OR_RETURN(const ZipEnd end, ReadZipEnd(archive));
  if (end.entries > kMostEntries) return DamagedTorchFile("it has too many entries");
  ZipDirectory directory;
  ByteCursor records(archive, end.directory_offset);
  for (uint64_t i = 0; i < end.entries; ++i) {
    if (!ReadZipEntry(records, directory)) return DamagedTorchFile("its directory is malformed");
  }
  return directory;
}

absl::StatusOr<std::string_view> FindZipContent(std::string_view archive, const ZipEntry& entry) {
  if (!entry.stored) {
    return InvalidArgument(
        "is compressed or encrypted, unlike a file of torch.save; use the original file, or load "
        "it in torch and save it again");
  }
  ByteCursor header(archive, entry.header_offset);
  const bool marked = header.Take(4) == kZipHeaderMark;
  header.Take(22);  // what the directory has said already
  const uint64_t name_bytes = header.Number(2);
  header.Take(name_bytes + header.Number(2));
  const std::string_view content = header.Take(entry.bytes);
  if (!marked || header.overran()) return DamagedTorchFile("an entry is not where it is listed");
  return content;
}

}  // namespace spillway
