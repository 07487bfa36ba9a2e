#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "engine/hub/http_get.h"
#include "engine/hub/listing.h"
#include "engine/hub/names.h"

namespace spillway {

class PartialBlob;

// The hub's API for one repository. It retries, and turns HTTP errors into messages for the user.
// Not thread-safe.
class HubClient {
 public:
  // `options` must outlive this.
  HubClient(RepoId id, const HubOptions& options);

  // The commit that the id's revision names now.
  absl::StatusOr<std::string> FindCommit();
  absl::StatusOr<Listing> List(const std::string& commit, bool retry = true);
  // Appends what `blob` still lacks of the file.
  absl::Status Download(const std::string& commit, const std::string& name, PartialBlob& blob);
  // Extends `prefix`, which is the start of the file, to `size` bytes.
  absl::Status ExtendPrefix(const std::string& commit, const std::string& name, uint64_t size,
                            std::string& prefix);

 private:
  [[nodiscard]] std::string FileUrl(const std::string& commit, const std::string& name) const;
  // If the hub rejects the token, this tries again without it, since a public model needs none.
  absl::StatusOr<HttpGetReply> Get(const HttpGetRequest& request);
  // Gives up after `tries` failures in a row that added nothing to `received()`, the count of bytes
  // that need not be asked for again.
  absl::StatusOr<HttpGetReply> GetWithRetries(HttpGetRequest request, int tries,
                                              const std::function<uint64_t()>& received);
  absl::StatusOr<HttpGetReply> GetText(const std::string& url, int tries, std::string& text);
  [[nodiscard]] bool has_token() const {
    return !options_.settings.token.empty() && !http_.token_dropped();
  }
  // The error for a reply that is not worth a retry.
  [[nodiscard]] absl::Status ErrorOfReply(const HttpGetReply& reply) const;
  [[nodiscard]] absl::Status GatedError() const;

  RepoId id_;
  const HubOptions& options_;
  HttpGetter http_;
};

}  // namespace spillway
