#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace spillway {

// An object in a JSON file of settings. A getter gives nothing for a key that is absent or null.
// It also gives nothing for a wrong type or range, and records that in status(), so a reader can
// take all its keys and check once. Copies and sections share the status. For one thread.
class ConfigFile {
 public:
  static absl::StatusOr<ConfigFile> Read(const std::filesystem::path& path);
  // An absent file reads as an empty object.
  static absl::StatusOr<ConfigFile> ReadIfPresent(const std::filesystem::path& path);

  [[nodiscard]] bool Has(std::string_view key) const { return Find(key) != nullptr; }
  [[nodiscard]] bool IsNull(std::string_view key) const;  // present, and null
  [[nodiscard]] bool IsString(std::string_view key) const;
  [[nodiscard]] std::vector<std::string> Keys() const;

  [[nodiscard]] std::optional<bool> Bool(std::string_view key) const;
  [[nodiscard]] std::optional<int> Int(std::string_view key, int least, int most) const;
  [[nodiscard]] std::optional<double> Number(std::string_view key) const;
  [[nodiscard]] std::optional<double> Number(std::string_view key, double least, double most) const;
  [[nodiscard]] std::optional<std::string> String(std::string_view key) const;
  [[nodiscard]] std::optional<std::string> LowerCase(std::string_view key) const;
  // A single value reads as a list of one.
  [[nodiscard]] std::vector<int> Ints(std::string_view key) const;
  [[nodiscard]] std::vector<std::string> Strings(std::string_view key) const;
  // The object under `key`, or an empty one.
  [[nodiscard]] ConfigFile Section(std::string_view key) const;
  // Where a config.json describes its text model: text_config, or else this object.
  [[nodiscard]] ConfigFile TextSection() const {
    return Has("text_config") ? Section("text_config") : *this;
  }

  // Records "FILE: KEY <complaint>", unless an earlier fault is recorded.
  void Reject(std::string_view key, std::string_view complaint) const;
  [[nodiscard]] absl::Status status() const;

 private:
  struct Document;

  ConfigFile(std::shared_ptr<Document> document, const nlohmann::json* object, std::string prefix);
  static absl::StatusOr<ConfigFile> Parse(const std::filesystem::path& path, std::string_view text);

  [[nodiscard]] const nlohmann::json* Find(std::string_view key) const;
  [[nodiscard]] std::vector<const nlohmann::json*> Items(std::string_view key) const;
  void RejectValue(std::string_view key, std::string_view wanted) const;

  std::shared_ptr<Document> document_;
  const nlohmann::json* object_;  // null if empty
  std::string prefix_;            // "rope_scaling."
};

}  // namespace spillway
