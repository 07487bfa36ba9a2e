#pragma once

// Converts between JSON and template values.

#include <nlohmann/json_fwd.hpp>

#include "engine/text/jinja/values/value.h"

namespace spillway::jinja {

// Every string and key gets the `origin`. Throws Error if the JSON is too deep or is not UTF-8.
Value FromJson(const nlohmann::ordered_json& json, Origin origin, int depth = 0);

// The `tojson` of transformers: Python's json.dumps, with ensure_ascii, indent, separators and
// sort_keys, and no HTML escaping.
TracedText ToJson(const Value& value, const Arguments& arguments);

}  // namespace spillway::jinja
