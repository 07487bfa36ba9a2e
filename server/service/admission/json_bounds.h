#pragma once

#include <cstddef>
#include <string_view>

#include "base/status.h"

namespace spillway {

// Refuses JSON text that is nested too deeply or holds too many values, before a parser spends
// memory or stack on it. It does not check the syntax. The caller puts the text's name before the
// error's message.
absl::Status CheckJsonBounds(std::string_view json, size_t max_values);

// Estimates the peak memory needed to read a request from this JSON text.
size_t BytesToReadJson(std::string_view json);

}  // namespace spillway
