#pragma once

#include <optional>
#include <vector>

#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

// Of any length.
absl::StatusOr<TokenIds> TokenizePrompt(const TokenizeRequest& request, const ServedModel& model);

// One for each prompt, none of them empty or longer than the context.
absl::StatusOr<std::vector<TokenIds>> EncodePrompts(const GenerationRequest& request,
                                                    const ServedModel& model);

}  // namespace spillway
