#pragma once

// Indexing, slicing and iterating. Strings count characters, not bytes.

#include <cstdint>

#include "engine/text/jinja/values/value.h"

namespace spillway::jinja {

const Value* FindEntry(const Dict& entries, const Value& key);
void SetEntry(Dict& entries, const Value& key, const Value& value);

// `container[key]` and `container.key`. Undefined if there is no such item.
Value GetItem(const Value& container, const Value& key);
// Each bound may be absent.
Value GetSlice(const Value& sequence, const Value& start, const Value& stop, const Value& step);

int64_t LengthOf(const Value& container);
// A list of what a for loop visits: items, keys or characters.
Value ItemsOf(const Value& iterable);
// A (key, value) tuple for each entry.
List PairsOf(const Dict& entries);

}  // namespace spillway::jinja
