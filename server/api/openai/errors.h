#pragma once

#include <string>

#include "base/status.h"

namespace spillway {

// The body of an error in OpenAI's APIs, and the object that it holds under "error".
std::string OpenAiErrorBody(const absl::Status& error);
std::string OpenAiErrorObject(const absl::Status& error);

}  // namespace spillway
