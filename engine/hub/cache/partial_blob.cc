#include "engine/hub/cache/partial_blob.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "base/sizes.h"
#include "base/status.h"
#include "engine/hub/cache/cache_io.h"
#include "engine/hub/callbacks.h"

namespace spillway {

absl::StatusOr<PartialBlob> PartialBlob::Open(const std::filesystem::path& blob,
                                              const ListedFile& file, const HubOptions& options) {
  SPILLWAY_ASSIGN_OR_RETURN(File opened, OpenCacheFile(blob.string() + ".incomplete"));
  const uint64_t stored = opened.size();
  PartialBlob partial(blob, file, std::move(opened));
  std::string buffer;
  while (partial.size() < stored) {
    SPILLWAY_RETURN_IF_ERROR(CheckNotCancelled(options));
    buffer.resize(std::min<uint64_t>(kMiB, stored - partial.size()));
    if (stored > file.size || partial.file_.Read(partial.size(), buffer.data(), buffer.size())) {
      SPILLWAY_RETURN_IF_ERROR(partial.Clear());
      break;
    }
    partial.Hash(buffer);
  }
  return partial;
}

PartialBlob::PartialBlob(std::filesystem::path blob, ListedFile listed, File file)
    : blob_(std::move(blob)),
      listed_(std::move(listed)),
      file_(std::move(file)),
      hash_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  RestartHash();
}

absl::Status PartialBlob::Append(std::string_view bytes) {
  if (bytes.size() > listed_.size - size_) return Discard();
  SPILLWAY_RETURN_IF_ERROR(StatusOf(file_.Write(size_, bytes.data(), bytes.size())));
  Hash(bytes);
  return absl::OkStatus();
}

absl::Status PartialBlob::Finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  SPILLWAY_CHECK(EVP_DigestFinal_ex(hash_.get(), digest.data(), &length) == 1);
  std::string hex;
  for (unsigned i = 0; i < length; ++i) hex += fmt::format("{:02x}", digest[i]);
  if (size_ != listed_.size || hex != listed_.hash()) return Discard();
  return StatusOf(file_.SyncAndRename(blob_));
}

absl::Status PartialBlob::Clear() {
  RestartHash();
  return StatusOf(file_.Resize(0));
}

void PartialBlob::RestartHash() {
  const bool git = listed_.sha256.empty();
  SPILLWAY_CHECK(EVP_DigestInit_ex(hash_.get(), git ? EVP_sha1() : EVP_sha256(), nullptr) == 1);
  // Git hashes a header, with its closing zero, before the content.
  if (git) Hash(fmt::format("blob {}", listed_.size) + '\0');
  size_ = 0;
}

void PartialBlob::Hash(std::string_view bytes) {
  SPILLWAY_CHECK(EVP_DigestUpdate(hash_.get(), bytes.data(), bytes.size()) == 1);
  size_ += bytes.size();
}

absl::Status PartialBlob::StatusOf(std::error_code error) const {
  return error ? CacheWriteError(blob_, error) : absl::OkStatus();
}

absl::Status PartialBlob::Discard() {
  file_.Remove();
  return absl::DataLossError("the content differs from its listing");
}

}  // namespace spillway
