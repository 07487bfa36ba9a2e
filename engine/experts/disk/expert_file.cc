#include "engine/experts/disk/expert_file.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cstring>

#include "engine/experts/disk/partial_file.h"
#include "engine/experts/disk/uncached_io.h"
#include "engine/experts/expert_packer.h"
#include "engine/experts/host/host_arena.h"

namespace spillway {
namespace {

void WarnIfFolderIsInRam(const std::filesystem::path& folder, const ExpertOptions& options) {
  struct statfs system{};
  if (statfs(folder.c_str(), &system) != 0 || system.f_type != TMPFS_MAGIC) return;
  options.tell_user(
      fmt::format("{} is in RAM, so the experts' file saves none; put --expert-folder on a disk",
                  folder.string()));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const ExpertFile>> ExpertFile::OpenOrWrite(
    const ModelSource& model, const ExpertLayout& layout, const ExpertOptions& options,
    int threads) {
  if (options.file_folder.empty()) {
    return InvalidArgument(
        "the experts do not fit in RAM; set --expert-folder, or raise --host-memory");
  }
  const std::string origin = OriginOfExperts(options.model_name, model);
  const auto path = options.file_folder / ExpertFileNameFor(origin);
  auto result = std::make_shared<ExpertFile>(path, ExpertFileFormat(layout, origin));
  const ExpertFileFormat& format = result->format_;
  SPILLWAY_ASSIGN_OR_RETURN(const Buffer front_pages, MapHostPages(format.front_bytes()));
  const std::span front(front_pages.get(), format.front_bytes());

  RemoveStaleExpertFiles(options.file_folder);
  if (result->OpenExisting(front)) return result;
  SPILLWAY_ASSIGN_OR_RETURN(const auto partial, PartialFile::Lock(path, options));
  if (result->OpenExisting(front)) return result;

  SPILLWAY_RETURN_IF_ERROR(partial->Reserve(format.file_bytes()));
  WarnIfFolderIsInRam(options.file_folder, options);
  options.tell_user(
      fmt::format("writing {} of experts to {}", FormatBytes(format.file_bytes()), path.string()));
  SPILLWAY_RETURN_IF_ERROR(result->WriteRecords(model, layout, partial->file(), threads));
  SPILLWAY_RETURN_IF_ERROR(result->WriteFront(front, partial->file()));
  SPILLWAY_RETURN_IF_ERROR(CheckUnchanged(model.files()));
  SPILLWAY_ASSIGN_OR_RETURN(result->file_, partial->Publish());
  return result;
}

absl::Status ExpertFile::Read(RecordId record, std::byte* target) const {
  const std::error_code error =
      ReadUncached(file_, format_.OffsetOf(record), {target, format_.BytesOf(record)});
  if (error && error != kEndOfFile) {
    return absl::UnavailableError(
        fmt::format("cannot read {}: {}; check the disk, or choose another --expert-folder",
                    path_.string(), error.message()));
  }
  if (!error && format_.Checksum(record, target) == checksums_[record]) return absl::OkStatus();
  file_.Remove();
  return absl::DataLossError(
      fmt::format("{} was cut or changed; restart to write it again", path_.string()));
}

bool ExpertFile::OpenExisting(std::span<std::byte> front) {
  const std::string& header = format_.header();
  File file;
  if (OpenUncached(path_, O_RDONLY, file) || file.size() != format_.file_bytes() ||
      ReadUncached(file, 0, front) ||
      std::memcmp(front.data(), header.data(), header.size()) != 0) {
    return false;
  }
  std::memcpy(checksums_.data(), &front[header.size()], std::span(checksums_).size_bytes());
  file.LockShared();  // which keeps other processes from removing it
  file_ = std::move(file);
  return true;
}

absl::Status ExpertFile::WriteRecords(const ModelSource& model, const ExpertLayout& layout,
                                      const File& target, int threads) {
  // RAM is short whenever this file is needed.
  constexpr size_t kMostBufferBytes = 512 * kMiB;
  const size_t expert_bytes = layout.slices * layout.max_record_bytes();
  threads = std::clamp<size_t>(kMostBufferBytes / expert_bytes, 1, threads);
  SPILLWAY_ASSIGN_OR_RETURN(const Buffer buffers, MapHostPages(threads * expert_bytes));

  const auto place = [&](RecordId, int thread) { return buffers.get() + thread * expert_bytes; };
  const auto write = [&](RecordId first, int thread) {
    const std::byte* records = place(first, thread);
    const size_t bytes = format_.BytesOf(first);
    for (int slice = 0; slice < layout.slices; ++slice) {
      checksums_[first + slice] = format_.Checksum(first + slice, records + slice * bytes);
    }
    const auto error =
        WriteUncached(target, format_.OffsetOf(first), {records, layout.slices * bytes});
    return error ? ExpertWriteError(path_, error) : absl::OkStatus();
  };
  return PackAllExperts(model, layout, threads, {place, write});
}

absl::Status ExpertFile::WriteFront(std::span<std::byte> front, const File& target) const {
  const std::string& header = format_.header();
  std::ranges::fill(front, std::byte{0});
  std::memcpy(front.data(), header.data(), header.size());
  std::memcpy(&front[header.size()], checksums_.data(), std::span(checksums_).size_bytes());
  const std::error_code error = WriteUncached(target, 0, front);
  return error ? ExpertWriteError(path_, error) : absl::OkStatus();
}

}  // namespace spillway
