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

// Fills in the server's defaults, and the model's for `stop` and `min_tokens`. It changes the
// request itself, because the batcher and the choice writers must see the same values. Template
// variables are merged when a chat is rendered, so that tokenizing sees them too.
void AddDefaults(const ServedModel& model, GenerationRequest& request);

absl::Status CheckServerDefaults(const ServerDefaults& defaults, int vocab_size);

}  // namespace spillway
