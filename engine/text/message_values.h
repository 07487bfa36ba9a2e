#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string_view>

#include "engine/text/jinja/values/value.h"

namespace spillway {

// The `messages` variable of a chat template. Its text is the client's, except for roles and the
// types of parts, from which templates spell tokens such as <|user|>, and for `reply_markers` in
// the content of an assistant's message. Throws jinja::Error.
jinja::Value MessagesValue(const nlohmann::ordered_json& messages,
                           std::span<const std::string_view> reply_markers);

}  // namespace spillway
