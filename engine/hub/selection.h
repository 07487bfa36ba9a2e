#pragma once

// Which of a repository's files a model needs. Many hold their weights several times over.

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/hub/listing.h"

namespace spillway {

// The config, tokenizer and template files that are listed.
std::vector<std::string> SelectMetadata(const Listing& listing);

// Refuses a repository with an adapter, which would be left behind and so change nothing.
absl::Status CheckNoAdapter(const Listing& listing);

// Gives the content of a small listed file, fetching it if need be.
using ListedFileReader = std::function<absl::StatusOr<std::string>(const std::string& name)>;

// One whole set of safetensors files, or else of torch files. Its index goes through `read`.
absl::StatusOr<std::vector<std::string>> SelectWeights(const Listing& listing,
                                                       const ListedFileReader& read);

}  // namespace spillway
