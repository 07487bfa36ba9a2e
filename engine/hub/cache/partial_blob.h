#pragma once

#include <openssl/evp.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "base/file.h"
#include "engine/hub/hub.h"
#include "engine/hub/listing.h"

namespace spillway {

// A download under way, hashed as it grows. It lies in <blob>.incomplete and takes the blob's name
// only once its hash is right. The caller holds the blob's lock.
class PartialBlob {
 public:
  // Resumes from whatever an earlier run left.
  static absl::StatusOr<PartialBlob> Open(const std::filesystem::path& blob, const ListedFile& file,
                                          const HubOptions& options);

  [[nodiscard]] uint64_t size() const { return size_; }
  [[nodiscard]] uint64_t full_size() const { return listed_.size; }

  // These two give kDataLoss, and delete the file, if the content is not what was listed.
  absl::Status Append(std::string_view bytes);
  absl::Status Finish();

  absl::Status Clear();

 private:
  PartialBlob(std::filesystem::path blob, ListedFile listed, File file);

  void RestartHash();
  void Hash(std::string_view bytes);
  [[nodiscard]] absl::Status StatusOf(std::error_code error) const;
  absl::Status Discard();

  std::filesystem::path blob_;
  ListedFile listed_;
  File file_;
  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash_;
  uint64_t size_ = 0;
};

}  // namespace spillway
