#include "engine/hub/cache/partial_blob.h"

#include <array>
#include <string>
#include <utility>

#include "base/sizes.h"
#include "base/status.h"
#include "engine/hub/waiting.h"

namespace spillway {

absl::StatusOr<PartialBlob> PartialBlob::Open(const std::filesystem::path& blob,
                                              const ListedFile& file, const HubOptions& options) {
  SPILLWAY_ASSIGN_OR_RETURN(CacheFile opened, CacheFile::Open(blob.string() + ".incomplete"));
  PartialBlob partial(blob, file, std::move(opened));
  std::string buffer(kMiB, '\0');
  for (auto bytes = partial.file_.Read(buffer); !bytes.empty();
       bytes = partial.file_.Read(buffer)) {
    SPILLWAY_RETURN_IF_ERROR(CheckNotCancelled(options));
    partial.Hash(bytes);
  }
  if (partial.size() > file.size) SPILLWAY_RETURN_IF_ERROR(partial.Clear());
  return partial;
}

PartialBlob::PartialBlob(std::filesystem::path blob, ListedFile listed, CacheFile file)
    : blob_(std::move(blob)),
      listed_(std::move(listed)),
      file_(std::move(file)),
      hash_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  RestartHash();
}

absl::Status PartialBlob::Append(std::string_view bytes) {
  if (bytes.size() > listed_.size - size_) return Discard();
  SPILLWAY_RETURN_IF_ERROR(file_.Append(bytes));
  Hash(bytes);
  return absl::OkStatus();
}

absl::Status PartialBlob::Finish() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  SPILLWAY_CHECK(EVP_DigestFinal_ex(hash_.get(), digest.data(), &length) == 1);
  std::string hex;
  for (unsigned i = 0; i < length; ++i) hex += fmt::format("{:02x}", digest[i]);
  return size_ == listed_.size && hex == listed_.hash() ? file_.MoveTo(blob_) : Discard();
}

absl::Status PartialBlob::Clear() {
  RestartHash();
  return file_.Clear();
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

absl::Status PartialBlob::Discard() {
  file_.Remove();
  return absl::DataLossError("the content differs from its listing");
}

}  // namespace spillway
