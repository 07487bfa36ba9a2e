#pragma once

// Turns values into text as Python does.

#include "engine/text/jinja/values/value.h"

namespace spillway::jinja {

// Python's str(), and repr().
void AppendValue(TracedText& text, const Value& value);
void AppendRepr(TracedText& text, const Value& value);
// A string is returned as it is, without a copy.
Value ToStringValue(const Value& value);

// `source % values`, with %s, %r, %d and %%.
TracedText FormatWithPercents(const TracedText& source, const List& values);
// `source.format(...)`, with {}, {0} and {name}.
TracedText FormatWithBraces(const TracedText& source, const Arguments& arguments);

}  // namespace spillway::jinja
