#pragma once

#include <optional>
#include <vector>

#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

// Accepts a prompt of any length.
absl::StatusOr<TokenIds> TokenizePrompt(const TokenizeRequest& request, const ServedModel& model);

// Encodes each prompt, and refuses one that is empty or longer than the context.
absl::StatusOr<std::vector<TokenIds>> EncodePrompts(const GenerationRequest& request,
                                                    const ServedModel& model);

}  // namespace spillway
