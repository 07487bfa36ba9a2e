#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/text/grammar/regex/regex_pool.h"

namespace spillway {

// How a character is written in a reply.
enum class Spelling : uint8_t {
  kByte,
  kUtf8,
  kJson,  // as inside a JSON string, with its escapes
};

// The table of an automaton over bytes, with no dead ends, for the texts of a regex
// that is not empty. They stand between `before` and `after`, which are ASCII, and no spelling may
// start as `after` does. There is no table if it would be too large.
//
// The first state is the start. A state is "@y" if it accepts and "@n" if not, and then for each
// edge a space and a hexadecimal number: target << 16 | first byte << 8 | last byte.
std::optional<std::string> AutomatonTable(RegexPool& pool, Regex regex, Spelling spelling,
                                          std::string_view before = {},
                                          std::string_view after = {});

}  // namespace spillway
