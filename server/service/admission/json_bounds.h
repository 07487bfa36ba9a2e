#pragma once

#include <cstddef>
#include <string_view>

#include "base/status.h"

namespace spillway {

// Refuses JSON text that is nested too deeply or holds too many values, before a parser spends
// memory or stack on it. It does not check the syntax. The error's message needs a subject.
absl::Status CheckJsonBounds(std::string_view json, size_t max_values);

// About the most memory that it takes to read a request from this JSON text.
size_t BytesToReadJson(std::string_view json);

}  // namespace spillway
