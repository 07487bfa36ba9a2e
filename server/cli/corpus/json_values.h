#pragma once

// Finds the records of a JSON file without parsing it, since a data set can be larger than RAM.

#include <string_view>
#include <vector>

namespace spillway {

// Whether a first value fills its line and others follow, as in JSONL.
bool IsJsonLines(std::string_view text);

// Returns the text of each record, in order. They may follow one another, or be the items of an
// array, which may be the only array of objects in an object. What is malformed or cut short is
// returned too, for the parser to refuse.
std::vector<std::string_view> SplitJsonRecords(std::string_view text);

}  // namespace spillway
