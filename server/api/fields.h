#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/ordered_json.h"
#include "base/status.h"
#include "server/service/request.h"

namespace spillway {

// Parses a request's body, which must be an object within the limits on JSON.
absl::StatusOr<OrderedJson> ParseBody(std::string_view body);

// Reads the fields of a JSON object, where null means unset. A field of the wrong type also reads
// as unset, and the first such fault is kept in `status`, so callers check once, at the end.
// The JSON and the status must outlive this.
class Fields {
 public:
  Fields(const OrderedJson& object, absl::Status& status, std::string path = "");

  [[nodiscard]] const OrderedJson* Find(const char* key) const;
  // Whether it is set to anything but false or an empty string, array or object.
  [[nodiscard]] bool AsksFor(const char* key) const;
  [[nodiscard]] std::optional<bool> Bool(const char* key) const;
  [[nodiscard]] std::optional<int64_t> Integer(const char* key) const;
  [[nodiscard]] std::optional<double> Number(const char* key) const;
  [[nodiscard]] std::optional<std::string> Text(const char* key) const;
  [[nodiscard]] std::string RequiredText(const char* key) const;
  [[nodiscard]] std::vector<std::string> Texts(const char* key) const;
  [[nodiscard]] std::optional<Fields> Object(const char* key) const;
  // These two read as an empty object where there is none.
  [[nodiscard]] Fields Section(const char* key) const;
  [[nodiscard]] Fields RequiredObject(const char* key) const;
  // An object as JSON text, in the client's key order.
  [[nodiscard]] std::optional<std::string> ObjectText(const char* key) const;
  [[nodiscard]] std::vector<Fields> Objects(const char* key) const;
  [[nodiscard]] TokenIds Tokens(const char* key) const;
  // For an array that lies somewhere under `key`.
  [[nodiscard]] TokenIds TokensIn(const OrderedJson& array, const char* key) const;

  // Records a fault. `problem` continues a sentence that starts with the field's name.
  void Fail(const char* key, std::string_view problem) const;
  // Records a fault if the request asks for any of these.
  void Refuse(std::initializer_list<const char*> keys) const;
  [[nodiscard]] std::string PathOf(const char* key) const { return path_ + key; }

 private:
  using TypeTest = bool (*)(const OrderedJson&);
  [[nodiscard]] const OrderedJson* FindTyped(const char* key, TypeTest test,
                                             const char* type) const;

  const OrderedJson* object_;
  absl::Status* status_;
  std::string path_;  // "messages[2]."
};

}  // namespace spillway
