#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace spillway {

using SettingsJson = nlohmann::ordered_json;  // a schema's key order shapes the output

// Fails beyond the limits. Text that is not JSON gives a value of no type.
absl::StatusOr<SettingsJson> ParseSettingsJson(std::string_view text, const char* name);
bool IsWholeNumber(const SettingsJson& value);

// Reads an object's members, where null means unset, and a string may hold the JSON of another
// type. A member of the wrong type also reads as unset, and the first fault is kept in `status`.
class SettingsReader {
 public:
  SettingsReader(SettingsJson object, absl::Status& status);

  [[nodiscard]] bool Has(const char* key) const { return object_.contains(key); }
  [[nodiscard]] bool AsksForSomething(const char* key) const;
  [[nodiscard]] SettingsJson Value(const char* key) const;
  [[nodiscard]] std::optional<double> Number(const char* key) const;
  // Seeds come signed and unsigned, so they wrap. Otherwise a huge number stays huge.
  [[nodiscard]] std::optional<int64_t> Integer(const char* key, bool wraps = false) const;
  [[nodiscard]] bool Flag(const char* key, bool otherwise) const;
  [[nodiscard]] SettingsJson Object(const char* key) const;
  [[nodiscard]] SettingsJson Array(const char* key) const;
  // A lone string is a list of one.
  [[nodiscard]] std::vector<std::string> Texts(const char* key) const;
  [[nodiscard]] SettingsReader Within(const char* key) const;

  // `problem` continues a sentence that starts with the key.
  void Fail(const char* key, const char* problem) const;

 private:
  using TypeTest = bool (*)(const SettingsJson&);
  [[nodiscard]] SettingsJson Typed(const char* key, TypeTest test, const char* problem) const;

  SettingsJson object_;
  absl::Status& status_;
};

}  // namespace spillway
