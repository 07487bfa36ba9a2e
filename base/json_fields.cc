#include "base/json_fields.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/ordered_json.h"

namespace spillway {
namespace {

const nlohmann::json* FindMember(const nlohmann::json& object, std::string_view key) {
  if (!object.is_object()) return nullptr;
  const auto& members = object.get_ref<const nlohmann::json::object_t&>();
  const auto found = members.find(key);
  return found == members.end() ? nullptr : &found->second;
}

const OrderedJson* FindMember(const OrderedJson& object, std::string_view key) {
  return object.is_object() ? object.get_ref<const OrderedJson::object_t&>().Find(key) : nullptr;
}

template <typename Type, typename Json>
std::optional<Type> GetIfPresent(const Json* value) {
  return value != nullptr ? std::optional(value->template get<Type>()) : std::nullopt;
}

template <typename Json>
const Json& JsonNull() {
  static const Json kNull;
  return kNull;
}

}  // namespace

template <typename Json>
std::vector<std::string> BasicJsonFields<Json>::Keys() const {
  std::vector<std::string> keys;
  if (!object_->is_object()) return keys;
  for (const auto& member : object_->template get_ref<const typename Json::object_t&>()) {
    keys.push_back(member.first);
  }
  return keys;
}

template <typename Json>
std::string BasicJsonFields<Json>::PathOf(std::string_view key) const {
  return std::string(parent_).append(key);
}

template <typename Json>
const Json* BasicJsonFields<Json>::Find(std::string_view key) const {
  const Json* value = FindMember(*object_, key);
  return value == nullptr || value->is_null() ? nullptr : value;
}

template <typename Json>
const Json& BasicJsonFields<Json>::Value(std::string_view key) const {
  const Json* value = Find(key);
  return value != nullptr ? *value : JsonNull<Json>();
}

template <typename Json>
bool BasicJsonFields<Json>::IsNull(std::string_view key) const {
  return FindMember(*object_, key) != nullptr && !Has(key);
}

template <typename Json>
bool BasicJsonFields<Json>::IsBool(std::string_view key) const {
  return Value(key).is_boolean();
}

template <typename Json>
bool BasicJsonFields<Json>::IsString(std::string_view key) const {
  return Value(key).is_string();
}

template <typename Json>
bool BasicJsonFields<Json>::IsArray(std::string_view key) const {
  return Value(key).is_array();
}

template <typename Json>
bool BasicJsonFields<Json>::IsObject(std::string_view key) const {
  return Value(key).is_object();
}

template <typename Json>
std::optional<bool> BasicJsonFields<Json>::Bool(std::string_view key) const {
  return GetIfPresent<bool>(Expect(key, std::mem_fn(&Json::is_boolean), "true or false"));
}

template <typename Json>
std::optional<int64_t> BasicJsonFields<Json>::Integer(std::string_view key) const {
  const auto is_integer = [](const Json& value) { return AsInteger(value).has_value(); };
  const Json* value = Expect(key, is_integer, "a 64-bit integer");
  return value != nullptr ? AsInteger(*value) : std::nullopt;
}

template <typename Json>
std::optional<int> BasicJsonFields<Json>::Int(std::string_view key, int least, int most) const {
  const auto in_range = [&](const Json& value) {
    const std::optional<int64_t> number = AsInteger(value);
    return number && *number >= least && *number <= most;
  };
  return GetIfPresent<int>(
      Expect(key, in_range, fmt::format("a whole number from {} to {}", least, most)));
}

template <typename Json>
std::optional<double> BasicJsonFields<Json>::Number(std::string_view key) const {
  return GetIfPresent<double>(Expect(key, std::mem_fn(&Json::is_number), "a number"));
}

template <typename Json>
std::optional<double> BasicJsonFields<Json>::Number(std::string_view key, double least,
                                                    double most) const {
  const std::optional<double> number = Number(key);
  if (!number || (*number >= least && *number <= most)) return number;
  Record(key, fmt::format("a number from {:g} to {:g}", least, most), "");
  return std::nullopt;
}

template <typename Json>
std::optional<std::string> BasicJsonFields<Json>::String(std::string_view key) const {
  return GetIfPresent<std::string>(Expect(key, std::mem_fn(&Json::is_string), "a string"));
}

template <typename Json>
std::string BasicJsonFields<Json>::RequiredString(std::string_view key) const {
  Require(key, "a string");
  return String(key).value_or("");
}

template <typename Json>
std::vector<std::string> BasicJsonFields<Json>::Strings(std::string_view key) const {
  constexpr std::string_view kWanted = "an array of strings";
  if (Expect(key, std::mem_fn(&Json::is_array), kWanted) == nullptr) return {};
  return StringOrStrings(key, kWanted);
}

template <typename Json>
std::vector<std::string> BasicJsonFields<Json>::StringOrStrings(std::string_view key,
                                                                std::string_view wanted) const {
  // A single value iterates as a list of one.
  const auto holds_strings = [](const Json& value) {
    return !value.is_object() &&
           std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_string));
  };
  std::vector<std::string> strings;
  if (const Json* list = Expect(key, holds_strings, wanted)) {
    for (const Json& item : *list) strings.push_back(item.template get<std::string>());
  }
  return strings;
}

template <typename Json>
BasicJsonFields<Json> BasicJsonFields<Json>::Section(std::string_view key) const {
  const Json* object = Expect(key, std::mem_fn(&Json::is_object), "an object");
  return BasicJsonFields(object != nullptr ? *object : JsonNull<Json>(), fault_, PathOf(key) + '.');
}

template <typename Json>
std::vector<BasicJsonFields<Json>> BasicJsonFields<Json>::Objects(std::string_view key) const {
  const auto holds_objects = [](const Json& value) {
    return value.is_array() &&
           std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_object));
  };
  std::vector<BasicJsonFields> objects;
  if (const Json* array = Expect(key, holds_objects, "an array of objects")) {
    for (const Json& item : *array) {
      objects.emplace_back(item, fault_, fmt::format("{}{}[{}].", parent_, key, objects.size()));
    }
  }
  return objects;
}

template <typename Json>
const Json* BasicJsonFields<Json>::Expect(std::string_view key,
                                          absl::FunctionRef<bool(const Json&)> test,
                                          std::string_view wanted) const {
  const Json* value = Find(key);
  if (value == nullptr || test(*value)) return value;
  Record(key, wanted, "");
  return nullptr;
}

template <typename Json>
void BasicJsonFields<Json>::Require(std::string_view key, std::string_view wanted) const {
  if (!Has(key)) Record(key, wanted, "");
}

template <typename Json>
void BasicJsonFields<Json>::Reject(std::string_view key, std::string_view problem) const {
  Record(key, "", problem);
}

template <typename Json>
std::optional<int64_t> BasicJsonFields<Json>::AsInteger(const Json& value) {
  if (value.is_number_unsigned()) {
    return std::min<uint64_t>(value.template get<uint64_t>(), std::numeric_limits<int64_t>::max());
  }
  if (value.is_number_integer()) return value.template get<int64_t>();
  if (!value.is_number()) return std::nullopt;
  const auto number = value.template get<double>();
  if (number != std::trunc(number) || std::abs(number) >= 0x1p63) return std::nullopt;
  return static_cast<int64_t>(number);
}

template <typename Json>
void BasicJsonFields<Json>::Record(std::string_view key, std::string_view wanted,
                                   std::string_view problem) const {
  if (fault_ == nullptr || fault_->has_value()) return;
  *fault_ = Fault{parent_, std::string(key), std::string(wanted), Find(key), std::string(problem)};
}

template class BasicJsonFields<nlohmann::json>;
template class BasicJsonFields<OrderedJson>;

}  // namespace spillway
