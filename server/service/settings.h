#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "server/batcher/token_request.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

absl::Status CheckTokenIds(std::span<const int32_t> ids, int vocab_size, std::string_view param);

// Checks all of a request but its prompts, and fills its gaps from the model's defaults.
absl::StatusOr<TokenRequest> ResolveSettings(const GenerationRequest& request,
                                             const ServedModel& model);

// Fills in what the model suggests for `stop` and `min_tokens`, which the batcher and the choices'
// writers must see alike.
void AddDefaultStops(const GenerationDefaults& defaults, GenerationRequest& request);

}  // namespace spillway
