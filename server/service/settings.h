#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "server/batcher/token_request.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

absl::Status CheckTokenIds(std::span<const int32_t> ids, int vocab_size, std::string_view param);

// Validates everything in a request but its prompts, and fills unset fields from the model's
// defaults.
absl::StatusOr<TokenRequest> ResolveSettings(const GenerationRequest& request,
                                             const ServedModel& model);

// Fills in the model's defaults for `stop` and `min_tokens`. It changes the request itself, because
// the batcher and the choice writers must see the same values.
void AddDefaultStops(const GenerationDefaults& defaults, GenerationRequest& request);

}  // namespace spillway
