#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fields.h"
#include "base/status.h"

namespace spillway {

// An object in a JSON file of settings, read with the getters of JsonFields. The first wrong type
// or range is reported by status(), so a reader can take all its keys and check once. Copies and
// sections share the file and its status. It is not thread-safe.
class ConfigFile : private JsonFields {
 public:
  static absl::StatusOr<ConfigFile> Read(const std::filesystem::path& path);
  // An absent file reads as an empty object.
  static absl::StatusOr<ConfigFile> ReadIfPresent(const std::filesystem::path& path);
  // For settings that were translated from the file `origin`. status() calls each key of
  // `spellings` what that file calls it.
  using Spellings = std::map<std::string, std::string>;
  static ConfigFile FromJson(std::string origin, nlohmann::json object, Spellings spellings = {});

  using JsonFields::Has;
  using JsonFields::Int;
  using JsonFields::IsNull;
  using JsonFields::IsString;
  using JsonFields::Keys;
  using JsonFields::Number;
  using JsonFields::Reject;
  using JsonFields::String;

  // Also reads 0 and 1.
  [[nodiscard]] std::optional<bool> Bool(std::string_view key) const;
  [[nodiscard]] std::optional<std::string> LowerCase(std::string_view key) const;
  // A single value reads as a list of one.
  [[nodiscard]] std::vector<int> Ints(std::string_view key) const;
  [[nodiscard]] std::vector<std::string> Strings(std::string_view key) const {
    return StringOrStrings(key, "a list of strings");
  }
  // The object under `key`, or an empty one.
  [[nodiscard]] ConfigFile Section(std::string_view key) const {
    return {document_, JsonFields::Section(key)};
  }
  // Where a config.json describes its text model: text_config, or else this object.
  [[nodiscard]] ConfigFile TextSection() const {
    return Has("text_config") ? Section("text_config") : *this;
  }

  // The first fault, as "FILE: KEY problem".
  [[nodiscard]] absl::Status status() const;

 private:
  struct Document;

  ConfigFile(std::shared_ptr<Document> document, JsonFields fields)
      : JsonFields(std::move(fields)), document_(std::move(document)) {}
  static absl::StatusOr<ConfigFile> Parse(const std::filesystem::path& path, std::string_view text);

  std::shared_ptr<Document> document_;
};

}  // namespace spillway
