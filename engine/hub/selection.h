#pragma once

// Selects the files of a repository that a model needs. Many repositories hold several copies of
// their weights.

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/hub/listing.h"

namespace spillway {

// The config, tokenizer and template files that are listed.
std::vector<std::string> SelectMetadata(const Listing& listing);

// Refuses a repository with an adapter, which would not be downloaded and so would silently have no
// effect.
absl::Status CheckNoAdapter(const Listing& listing);

// Whether the repository has safetensors or torch weights where SelectWeights looks for them.
bool HasTensorFiles(const Listing& listing);

// Gives the content of a small listed file, fetching it if need be.
using ListedFileReader = std::function<absl::StatusOr<std::string>(const std::string& name)>;

// Selects one complete set of safetensors files, or else of torch files. Any index is read through
// `read`.
absl::StatusOr<std::vector<std::string>> SelectWeights(const Listing& listing,
                                                       const ListedFileReader& read);

}  // namespace spillway
