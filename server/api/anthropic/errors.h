#pragma once

#include <string>
#include <vector>

#include "base/status.h"

namespace spillway {

// The body of an error response, which is also the data of a stream's `error` event.
std::string AnthropicErrorBody(const absl::Status& error);

// Gives an error from the service the field names of the Messages API. `tool_paths` says where the
// request has each of the conversation's tools.
absl::Status WithAnthropicField(const absl::Status& error,
                                const std::vector<std::string>& tool_paths);

}  // namespace spillway
