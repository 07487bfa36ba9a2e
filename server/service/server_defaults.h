#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "server/service/request.h"

namespace spillway {

// What --defaults gives a request for the fields that it leaves out. These rank above the model's
// generation config.
struct ServerDefaults {
  SamplingOptions sampling;
  StoppingOptions stopping;     // without `fallback_max_tokens` and `ignore_eos`
  std::string template_kwargs;  // the text of a JSON object, or empty
  std::optional<int64_t> reasoning_budget;
};

}  // namespace spillway
