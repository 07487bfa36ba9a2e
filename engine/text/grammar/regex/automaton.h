#pragma once

// Builds the transition table of a regex's automaton over bytes. cmake/xgrammar_patches lets
// xgrammar read such a table, which can express what its own regular expressions cannot.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/text/grammar/regex/regex_pool.h"

namespace spillway {

// How a character is written in a reply.
enum class CharEncoding : uint8_t {
  kByte,
  kUtf8,
  kJson,  // as inside a JSON string, with its escapes
};

// Returns the table for a regex that matches at least one string, or nothing if the table would be
// too large. The automaton has no dead states. It matches `before`, an encoded string of the regex,
// and `after`. Both of those are ASCII, and no encoded character may start as `after` does.
//
// The first state is the start. A state is written as "@y" if it accepts and "@n" if not. For each
// edge there follow a space and a hexadecimal number: target << 16 | first byte << 8 | last byte.
std::optional<std::string> AutomatonTable(RegexPool& pool, Regex regex, CharEncoding encoding,
                                          std::string_view before = {},
                                          std::string_view after = {});

}  // namespace spillway
