#pragma once

// An XML tool call does not quote its strings, so `12` may be a number or a string. The parser
// decides by the types that the tool's schema gives its parameters.

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

namespace spillway {

// The kinds of JSON value that a parameter accepts, with one bit for each.
using JsonKinds = uint8_t;
inline constexpr JsonKinds kJsonListedString = 1;  // one that an `enum` or a `const` names
inline constexpr JsonKinds kJsonOtherString = 2;
inline constexpr JsonKinds kJsonInteger = 4;
inline constexpr JsonKinds kJsonFraction = 8;
inline constexpr JsonKinds kJsonBoolean = 16;
inline constexpr JsonKinds kJsonNull = 32;
inline constexpr JsonKinds kJsonArray = 64;
inline constexpr JsonKinds kJsonObject = 128;
inline constexpr JsonKinds kJsonString = kJsonListedString | kJsonOtherString;
inline constexpr JsonKinds kJsonNumber = kJsonInteger | kJsonFraction;
inline constexpr JsonKinds kAnyJsonKind = 255;

struct ParameterTypes {
  std::map<std::string, JsonKinds, std::less<>> by_name;
  JsonKinds others = kAnyJsonKind;
  // One set serves all parameters, so that references in the schema cannot multiply its size.
  std::set<std::string, std::less<>> listed_strings;

  [[nodiscard]] JsonKinds KindsOf(std::string_view name) const {
    const auto found = by_name.find(name);
    return found == by_name.end() ? others : found->second;
  }
};

// Reads the text of a tool's JSON Schema, whose depth the caller has bounded. A part that cannot be
// understood accepts any value.
ParameterTypes ReadParameterTypes(std::string_view schema);

}  // namespace spillway
