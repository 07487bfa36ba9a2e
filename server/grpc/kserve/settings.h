#pragma once

#include <string>
#include <string_view>

#include "base/status.h"
#include "kserve/v2/inference.pb.h"
#include "server/service/request.h"

namespace spillway {

using KserveParameters = google::protobuf::Map<std::string, inference::InferParameter>;

// Reads vLLM's sampling parameters, from a JSON object or from a request's own parameters, into a
// request that has no prompt yet. Any value may come as a string that holds its JSON: Triton's
// clients write numbers that way, and request parameters have no lists or objects.
absl::StatusOr<GenerationRequest> ReadKserveSettings(std::string_view json);
absl::StatusOr<GenerationRequest> ReadKserveSettings(const KserveParameters& parameters);

}  // namespace spillway
