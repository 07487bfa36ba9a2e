#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace spillway {

// The levels of reasoning_effort that a template tells apart, lowest first, or none if it takes
// any. `render` renders one conversation at a given effort.
std::vector<std::string_view> FindKnownEfforts(
    std::string_view source,
    const std::function<absl::StatusOr<std::string>(std::string_view effort)>& render);

// Of two that are equally near, the higher. An effort that is no level is returned as it is.
std::string_view NearestEffort(std::string_view effort, std::span<const std::string_view> known);

}  // namespace spillway
