#include "server/api/fields.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <utility>

#include "engine/text/json_surrogates.h"
#include "server/service/admission/json_bounds.h"
#include "server/service/errors.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

// Some clients write every number with a fraction.
bool IsWholeNumber(const OrderedJson& value) {
  if (!value.is_number_float()) return value.is_number();
  const auto number = value.get<double>();
  return number == std::trunc(number) && std::abs(number) < 0x1p63;
}

int64_t SaturatedInteger(const OrderedJson& value) {
  if (!value.is_number_unsigned()) return value.get<int64_t>();
  return static_cast<int64_t>(
      std::min<uint64_t>(value.get<uint64_t>(), std::numeric_limits<int64_t>::max()));
}

}  // namespace

absl::StatusOr<OrderedJson> ParseBody(std::string_view body) {
  if (const absl::Status bounds = CheckJsonBounds(body, kMaxJsonValues); !bounds.ok()) {
    return InvalidArgument("the body {}", MessageOf(bounds));
  }
  try {
    std::string mended;
    OrderedJson parsed = OrderedJson::parse(ReplaceLoneSurrogates(body, mended));
    if (!parsed.is_object()) return InvalidArgument("the body must be a JSON object");
    return absl::StatusOr<OrderedJson>(absl::in_place, std::move(parsed));
  } catch (const OrderedJson::parse_error& error) {
    return InvalidArgument("the body is not valid JSON at byte {}; send a JSON object in UTF-8",
                           error.byte);
  } catch (const OrderedJson::out_of_range&) {
    return InvalidArgument("the body holds a number too large for a double; send a smaller one");
  }
}

Fields::Fields(const OrderedJson& object, absl::Status& status, std::string path)
    : object_(&object), status_(&status), path_(std::move(path)) {}

const OrderedJson* Fields::Find(const char* key) const {
  const OrderedJson* value =
      object_->get_ref<const OrderedJson::object_t&>().Find(std::string_view(key));
  return value == nullptr || value->is_null() ? nullptr : value;
}

bool Fields::AsksFor(const char* key) const {
  const OrderedJson* value = Find(key);
  if (value == nullptr) return false;
  if (value->is_string()) return !value->get_ref<const std::string&>().empty();
  return value->is_boolean() ? value->get<bool>() : !value->empty();
}

const OrderedJson* Fields::FindTyped(const char* key, TypeTest test, const char* type) const {
  const OrderedJson* value = Find(key);
  if (value == nullptr || test(*value)) return value;
  Fail(key, fmt::format("must be {}", type));
  return nullptr;
}

void Fields::Fail(const char* key, std::string_view problem) const {
  if (status_->ok()) *status_ = BadField(PathOf(key), "{}", problem);
}

void Fields::Refuse(std::initializer_list<const char*> keys) const {
  for (const char* key : keys) {
    if (AsksFor(key)) Fail(key, "is not supported by this server; leave it out");
  }
}

std::optional<bool> Fields::Bool(const char* key) const {
  const auto* value =
      FindTyped(key, [](const OrderedJson& v) { return v.is_boolean(); }, "true or false");
  return value != nullptr ? std::optional(value->get<bool>()) : std::nullopt;
}

std::optional<int64_t> Fields::Integer(const char* key) const {
  const auto* value = FindTyped(key, IsWholeNumber, "a 64-bit integer");
  return value != nullptr ? std::optional(SaturatedInteger(*value)) : std::nullopt;
}

std::optional<double> Fields::Number(const char* key) const {
  const auto* value =
      FindTyped(key, [](const OrderedJson& v) { return v.is_number(); }, "a number");
  return value != nullptr ? std::optional(value->get<double>()) : std::nullopt;
}

std::optional<std::string> Fields::Text(const char* key) const {
  const auto* value =
      FindTyped(key, [](const OrderedJson& v) { return v.is_string(); }, "a string");
  return value != nullptr ? std::optional(value->get<std::string>()) : std::nullopt;
}

std::string Fields::RequiredText(const char* key) const {
  if (Find(key) == nullptr) Fail(key, "is missing; send a string");
  return Text(key).value_or("");
}

std::vector<std::string> Fields::Texts(const char* key) const {
  const auto is_string_array = [](const OrderedJson& v) {
    return v.is_array() && std::all_of(v.begin(), v.end(),
                                       [](const OrderedJson& item) { return item.is_string(); });
  };
  std::vector<std::string> texts;
  if (const OrderedJson* array = FindTyped(key, is_string_array, "an array of strings")) {
    for (const OrderedJson& item : *array) texts.push_back(item.get<std::string>());
  }
  return texts;
}

std::optional<Fields> Fields::Object(const char* key) const {
  const auto* value =
      FindTyped(key, [](const OrderedJson& v) { return v.is_object(); }, "an object");
  if (value == nullptr) return std::nullopt;
  return Fields(*value, *status_, path_ + key + ".");
}

Fields Fields::Section(const char* key) const {
  static const OrderedJson kEmpty = OrderedJson::object();
  return Object(key).value_or(Fields(kEmpty, *status_, PathOf(key) + "."));
}

Fields Fields::RequiredObject(const char* key) const {
  if (Find(key) == nullptr) Fail(key, "is missing; send an object");
  return Section(key);
}

std::optional<std::string> Fields::ObjectText(const char* key) const {
  return Object(key) ? std::optional(Find(key)->dump()) : std::nullopt;
}

std::vector<Fields> Fields::Objects(const char* key) const {
  const auto is_object_array = [](const OrderedJson& v) {
    return v.is_array() && std::all_of(v.begin(), v.end(),
                                       [](const OrderedJson& item) { return item.is_object(); });
  };
  const OrderedJson* array = FindTyped(key, is_object_array, "an array of objects");
  std::vector<Fields> objects;
  if (array == nullptr) return objects;
  if (array->size() > kMaxMessages) {
    Fail(key, fmt::format("has {} entries; send at most {}", array->size(), kMaxMessages));
    return objects;
  }
  for (const OrderedJson& item : *array) {
    objects.emplace_back(item, *status_, fmt::format("{}{}[{}].", path_, key, objects.size()));
  }
  return objects;
}

TokenIds Fields::Tokens(const char* key) const {
  const OrderedJson* array = Find(key);
  return array != nullptr ? TokensIn(*array, key) : TokenIds();
}

TokenIds Fields::TokensIn(const OrderedJson& array, const char* key) const {
  const auto is_id = [](const OrderedJson& v) {
    return IsWholeNumber(v) && std::in_range<int32_t>(SaturatedInteger(v));
  };
  TokenIds ids;
  if (!array.is_array() || !std::all_of(array.begin(), array.end(), is_id)) {
    Fail(key, "must be an array of token ids");
    return ids;
  }
  for (const OrderedJson& id : array) ids.push_back(id.get<int32_t>());
  return ids;
}

}  // namespace spillway
