#pragma once

// Reading of JSON that may have any shape, without exceptions.

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace spillway::hub_json {

// Malformed text gives a value without fields.
inline nlohmann::json Parse(std::string_view text) {
  return nlohmann::json::parse(text, /*cb=*/nullptr, /*allow_exceptions=*/false);
}

// Null if absent.
inline const nlohmann::json& Field(const nlohmann::json& object, const char* key) {
  static const nlohmann::json kAbsent;
  const auto found = object.find(key);
  return found == object.end() ? kAbsent : *found;
}

// Empty if absent or not a string.
inline std::string Text(const nlohmann::json& object, const char* key) {
  const nlohmann::json& value = Field(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

}  // namespace spillway::hub_json
