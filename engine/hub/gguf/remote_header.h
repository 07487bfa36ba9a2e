#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "engine/checkpoint/gguf/gguf_checkpoint.h"
#include "engine/hub/hub_client.h"
#include "engine/hub/listing.h"

namespace spillway {

// Reads the headers of a listed file and its other parts, by ranges, and stores nothing. The
// tensors of the result have no data. The error is DataLoss if what arrives is not GGUF at all.
absl::StatusOr<GgufCheckpoint> FetchGgufHeaders(HubClient& client, const std::string& commit,
                                                const Listing& listing, const std::string& name);

}  // namespace spillway
