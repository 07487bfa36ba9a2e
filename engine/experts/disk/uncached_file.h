#pragma once

#include <filesystem>
#include <span>
#include <system_error>
#include <utility>

namespace spillway {

// A regular file whose content stays out of the page cache, so that RAM does not hold it twice.
// Addresses, offsets and sizes are multiples of 4096. Reads and writes may run on many threads.
class UncachedFile {
 public:
  UncachedFile() = default;
  UncachedFile(UncachedFile&& other) noexcept { *this = std::move(other); }
  UncachedFile& operator=(UncachedFile&& other) noexcept;
  ~UncachedFile();

  // `flags` are those of open().
  [[nodiscard]] std::error_code Open(const std::filesystem::path& path, int flags);

  // Reaching the end of the file is std::errc::no_message_available.
  [[nodiscard]] std::error_code Read(size_t offset, std::span<std::byte> target) const;
  [[nodiscard]] std::error_code Write(size_t offset, std::span<const std::byte> source) const;
  [[nodiscard]] std::error_code Resize(size_t bytes) const;
  [[nodiscard]] std::error_code Sync() const;

  // The lock ends with this object or its process. One held elsewhere is operation_would_block.
  [[nodiscard]] std::error_code TryLock() const;
  // Takes the place of this object's own lock, or waits for another's to end.
  void LockShared() const;

  [[nodiscard]] size_t size() const;
  // False once the file has been removed, renamed or replaced.
  [[nodiscard]] bool IsAt(const std::filesystem::path& path) const;

 private:
  template <typename Call>
  std::error_code MoveAll(size_t bytes, Call move_from) const;

  int descriptor_ = -1;
};

}  // namespace spillway
