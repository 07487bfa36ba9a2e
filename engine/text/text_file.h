#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "base/status.h"

namespace spillway {

// The error is NotFound if the file is absent.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& file);

// `name` is for the error.
absl::StatusOr<nlohmann::json> ParseJsonSettings(std::string_view text, std::string_view name);

// An absent file gives an empty object.
absl::StatusOr<nlohmann::json> ReadJsonSettings(const std::filesystem::path& file);

// JSON null if `object` is no object or lacks the key. Unlike json::value it copies nothing.
const nlohmann::json& SettingOf(const nlohmann::json& object, const char* key);

// `fallback` if the setting is absent or null. Throws json::type_error if it has another type.
bool FlagOf(const nlohmann::json& object, const char* key, bool fallback);
std::string TextOf(const nlohmann::json& object, const char* key, std::string_view fallback = "");

}  // namespace spillway
