#pragma once

// The reader of JSON objects that come from files, hubs and clients. It never throws, and its users
// need only json_fwd.hpp unless they inspect a value themselves.

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"

namespace spillway {

// Typed getters over one object. A getter returns nothing for a field that is absent or null. It
// also returns nothing for a field of the wrong type, and records the first such fault, so a caller
// reads all its fields, checks once, and words the error in its own way.
//
// `Json` is nlohmann::json or OrderedJson. The JSON and the fault must outlive the reader.
template <typename Json>
class BasicJsonFields {
 public:
  struct Fault {
    std::string parent;           // "messages[2].", or empty at the top
    std::string key;              // "role"
    std::string wanted;           // "a string"; empty if the fault comes from Reject
    const Json* found = nullptr;  // null if a required field is missing
    std::string problem;          // what was passed to Reject

    [[nodiscard]] std::string path() const { return parent + key; }
  };

  // A value that is not an object reads as an empty one. Faults are ignored if `fault` is null.
  explicit BasicJsonFields(const Json& object, std::optional<Fault>* fault = nullptr,
                           std::string parent = "")
      : object_(&object), fault_(fault), parent_(std::move(parent)) {}

  [[nodiscard]] const Json& json() const { return *object_; }
  [[nodiscard]] std::vector<std::string> Keys() const;
  [[nodiscard]] std::string PathOf(std::string_view key) const;

  // These record no fault.
  [[nodiscard]] const Json* Find(std::string_view key) const;
  [[nodiscard]] const Json& Value(std::string_view key) const;  // JSON null if absent
  [[nodiscard]] bool Has(std::string_view key) const { return Find(key) != nullptr; }
  [[nodiscard]] bool IsNull(std::string_view key) const;  // present, and null
  [[nodiscard]] bool IsBool(std::string_view key) const;
  [[nodiscard]] bool IsString(std::string_view key) const;
  [[nodiscard]] bool IsArray(std::string_view key) const;
  [[nodiscard]] bool IsObject(std::string_view key) const;

  [[nodiscard]] std::optional<bool> Bool(std::string_view key) const;
  [[nodiscard]] std::optional<int64_t> Integer(std::string_view key) const;
  [[nodiscard]] std::optional<int> Int(std::string_view key, int least, int most) const;
  [[nodiscard]] std::optional<double> Number(std::string_view key) const;
  [[nodiscard]] std::optional<double> Number(std::string_view key, double least, double most) const;
  [[nodiscard]] std::optional<std::string> String(std::string_view key) const;
  [[nodiscard]] std::string RequiredString(std::string_view key) const;
  [[nodiscard]] std::vector<std::string> Strings(std::string_view key) const;
  // Also reads a single string, as a list of one.
  [[nodiscard]] std::vector<std::string> StringOrStrings(
      std::string_view key, std::string_view wanted = "a string or an array of strings") const;
  // Nested readers share this one's fault. An absent section reads as an empty object.
  [[nodiscard]] BasicJsonFields Section(std::string_view key) const;
  [[nodiscard]] std::vector<BasicJsonFields> Objects(std::string_view key) const;

  // The getter for any other type: a value that fails `test` is a fault.
  [[nodiscard]] const Json* Expect(std::string_view key, absl::FunctionRef<bool(const Json&)> test,
                                   std::string_view wanted) const;
  // Records a fault if the field is absent or null.
  void Require(std::string_view key, std::string_view wanted) const;
  // Records a fault. `problem` continues a sentence that starts with the field's path.
  void Reject(std::string_view key, std::string_view problem) const;

  // Accepts 4096.0, since Python and some clients write whole numbers that way. An unsigned number
  // beyond int64_t saturates.
  static std::optional<int64_t> AsInteger(const Json& value);

 private:
  void Record(std::string_view key, std::string_view wanted, std::string_view problem) const;

  const Json* object_;
  std::optional<Fault>* fault_;
  std::string parent_;
};

using JsonFields = BasicJsonFields<nlohmann::json>;

}  // namespace spillway
