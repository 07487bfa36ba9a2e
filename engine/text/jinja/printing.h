#pragma once

#include <string>
#include <string_view>

#include "engine/text/jinja/value.h"

namespace spillway::jinja {

// Python's str(), and repr().
void AppendValue(std::string& text, const Value& value);
void AppendRepr(std::string& text, const Value& value);
// A string is returned as it is, without a copy.
Value ToStringValue(const Value& value);

// `format % values`, with %s, %r, %d and %%.
std::string FormatWithPercents(std::string_view format, const List& values);
// `format.format(...)`, with {}, {0} and {name}.
std::string FormatWithBraces(std::string_view format, const Arguments& arguments);

}  // namespace spillway::jinja
