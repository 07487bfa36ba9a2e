#pragma once

#include <initializer_list>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/json_fields.h"
#include "base/ordered_json.h"
#include "base/status.h"
#include "server/service/request.h"

namespace spillway {

// Parses JSON that a client or a model wrote, in which an escaped lone surrogate reads as U+FFFD.
// Text that is malformed or beyond the limits on JSON gives a discarded value.
OrderedJson ParseOrDiscard(std::string_view text);

// Parses a request's body, which must be an object within the limits on JSON.
absl::StatusOr<OrderedJson> ParseBody(std::string_view body);

// The JSON field reader, with the limits and the further getters that requests need.
class Fields : public BasicJsonFields<OrderedJson> {
 public:
  using BasicJsonFields::BasicJsonFields;

  // Words a fault as the error that the client gets.
  static absl::Status ToStatus(const std::optional<Fault>& fault);

  // Whether the field is set to anything but false or an empty string, array or object.
  [[nodiscard]] bool AsksFor(std::string_view key) const;
  // Records a fault if the request asks for any of these.
  void Refuse(std::initializer_list<const char*> keys) const;

  [[nodiscard]] std::optional<Fields> Object(std::string_view key) const;
  // This and Section read as an empty object where there is none.
  [[nodiscard]] Fields RequiredObject(std::string_view key) const;
  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): nested readers must be Fields too.
  [[nodiscard]] Fields Section(std::string_view key) const;
  // An array of more than kMaxMessages is a fault.
  [[nodiscard]] std::vector<Fields> Objects(std::string_view key) const;
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
  // An object as JSON text, in the client's key order.
  [[nodiscard]] std::optional<std::string> ObjectText(std::string_view key) const;
  [[nodiscard]] TokenIds Tokens(std::string_view key) const;
  // Reads an array that lies somewhere under `key`.
  [[nodiscard]] TokenIds TokensIn(const OrderedJson& array, std::string_view key) const;

 private:
  explicit Fields(BasicJsonFields fields) : BasicJsonFields(std::move(fields)) {}
};

// Parses a body and returns what `read` makes of its fields, or else the first fault.
template <typename Read>
absl::StatusOr<std::invoke_result_t<Read, const Fields&>> ReadBody(std::string_view body,
                                                                   const Read& read) {
  SPILLWAY_ASSIGN_OR_RETURN(const auto json, ParseBody(body));
  std::optional<Fields::Fault> fault;
  auto result = read(Fields(json, &fault));
  SPILLWAY_RETURN_IF_ERROR(Fields::ToStatus(fault));
  return result;
}

}  // namespace spillway
