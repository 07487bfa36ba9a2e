#include "engine/checkpoint/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace spillway {
namespace {

absl::Status UnreadableFile(const std::filesystem::path& path, int error) {
  if (error == ENOENT) {
    return absl::NotFoundError(fmt::format("{} is missing; download it again", path.string()));
  }
  return InvalidArgument("cannot read {}: {}", path.string(),
                         std::generic_category().message(error));
}

absl::StatusOr<MappedFile> MapDescriptor(int descriptor, const std::filesystem::path& path) {
  struct stat facts = {};
  if (fstat(descriptor, &facts) != 0) return UnreadableFile(path, errno);
  if (!S_ISREG(facts.st_mode)) return InvalidArgument("{} is not a regular file", path.string());
  const auto size = static_cast<size_t>(facts.st_size);
  if (size == 0) return MappedFile{};
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) return UnreadableFile(path, errno);
  const auto unmap = [address, size](const std::byte*) { munmap(address, size); };
  return MappedFile{{static_cast<const std::byte*>(address), unmap}, size};
}

}  // namespace

absl::StatusOr<MappedFile> MapFile(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return UnreadableFile(path, errno);
  absl::StatusOr<MappedFile> file = MapDescriptor(descriptor, path);
  close(descriptor);
  if (file.ok() && file->text().starts_with("version https://git-lfs")) {
    return InvalidArgument("{} is a Git LFS pointer, not the file; run `git lfs pull` there",
                           path.string());
  }
  return file;
}

bool IsListed(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::exists(std::filesystem::symlink_status(path, error));
}

}  // namespace spillway
