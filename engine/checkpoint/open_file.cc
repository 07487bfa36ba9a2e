#include "engine/checkpoint/open_file.h"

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

}  // namespace

absl::StatusOr<std::shared_ptr<const OpenFile>> OpenFile::Open(const std::filesystem::path& path) {
  std::shared_ptr<OpenFile> file(new OpenFile(path));
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  file->descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat facts = {};
  if (file->descriptor_ < 0 || fstat(file->descriptor_, &facts) != 0) {
    return UnreadableFile(path, errno);
  }
  if (!S_ISREG(facts.st_mode)) return InvalidArgument("{} is not a regular file", path.string());
  file->size_ = static_cast<size_t>(facts.st_size);
  file->modified_nanoseconds_ =
      static_cast<uint64_t>(facts.st_mtim.tv_sec) * 1'000'000'000 + facts.st_mtim.tv_nsec;
  return file;
}

OpenFile::~OpenFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

absl::Status OpenFile::Read(size_t offset, size_t bytes, void* target) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor_, static_cast<std::byte*>(target) + done, bytes - done,
                                static_cast<off_t>(offset + done));
    if (count == 0) {
      return InvalidArgument("{} was cut short while loading; download it again", path_.string());
    }
    if (count < 0 && errno != EINTR) return UnreadableFile(path_, errno);
    if (count > 0) done += count;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const std::byte>> OpenFile::Map() const {
  if (size_ == 0) return std::shared_ptr<const std::byte>();
  void* address = mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor_, 0);
  if (address == MAP_FAILED) return UnreadableFile(path_, errno);
  const auto unmap = [address, size = size_](const std::byte*) { munmap(address, size); };
  return std::shared_ptr<const std::byte>(static_cast<const std::byte*>(address), unmap);
}

}  // namespace spillway
