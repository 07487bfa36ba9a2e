#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace spillway {

// The kinds of JSON value that a parameter admits, a bit each.
using JsonKinds = uint8_t;
inline constexpr JsonKinds kJsonString = 1;
inline constexpr JsonKinds kJsonNumber = 2;
inline constexpr JsonKinds kJsonBoolean = 4;
inline constexpr JsonKinds kJsonNull = 8;
inline constexpr JsonKinds kJsonArray = 16;
inline constexpr JsonKinds kJsonObject = 32;
inline constexpr JsonKinds kAnyJsonKind = 63;

// By the parameter's name. One that is not listed admits anything.
using ParameterTypes = std::map<std::string, JsonKinds, std::less<>>;

// Reads the text of a tool's JSON Schema, whose depth the caller has bounded. What cannot be
// understood admits anything.
ParameterTypes ReadParameterTypes(std::string_view schema);

// The JSON for a value that a model wrote as bare text. Text that is nothing else is a string.
std::string JsonOfBareValue(std::string_view text, JsonKinds admitted);

}  // namespace spillway
