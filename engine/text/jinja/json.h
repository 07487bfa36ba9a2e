#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "engine/text/jinja/value.h"

namespace spillway::jinja {

// Throws Error for JSON that is nested too deeply or is not valid UTF-8.
Value FromJson(const nlohmann::ordered_json& json, int depth = 0);

// The `tojson` of transformers: Python's json.dumps, with ensure_ascii, indent, separators and
// sort_keys, and no HTML escaping.
std::string ToJson(const Value& value, const Arguments& arguments);

}  // namespace spillway::jinja
