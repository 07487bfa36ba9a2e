#include "server/api/fields.h"

#include <algorithm>
#include <functional>

#include "engine/text/json_strings.h"
#include "server/service/admission/json_bounds.h"
#include "server/service/errors.h"
#include "server/service/request_limits.h"

namespace spillway {

OrderedJson ParseOrDiscard(std::string_view text) {
  if (!CheckJsonBounds(text, kMaxJsonValues).ok()) return OrderedJson::value_t::discarded;
  std::string buffer;
  return OrderedJson::parse(ReplaceLoneSurrogates(text, buffer), nullptr,
                            /*allow_exceptions=*/false);
}

absl::StatusOr<OrderedJson> ParseBody(std::string_view body) {
  if (const absl::Status bounds = CheckJsonBounds(body, kMaxJsonValues); !bounds.ok()) {
    return InvalidArgument("the body {}", MessageOf(bounds));
  }
  try {
    std::string buffer;
    OrderedJson parsed = OrderedJson::parse(ReplaceLoneSurrogates(body, buffer));
    if (!parsed.is_object()) return InvalidArgument("the body must be a JSON object");
    return absl::StatusOr<OrderedJson>(absl::in_place, std::move(parsed));
  } catch (const OrderedJson::parse_error& error) {
    return InvalidArgument("the body is not valid JSON at byte {}; send a JSON object in UTF-8",
                           error.byte);
  } catch (const OrderedJson::out_of_range&) {
    return InvalidArgument("the body holds a number too large for a double; send a smaller one");
  }
}

absl::Status Fields::ToStatus(const std::optional<Fault>& fault) {
  if (!fault) return absl::OkStatus();
  if (fault->wanted.empty()) return BadField(fault->path(), "{}", fault->problem);
  if (fault->found == nullptr) return BadField(fault->path(), "is missing; send {}", fault->wanted);
  return BadField(fault->path(), "must be {}", fault->wanted);
}

bool Fields::AsksFor(std::string_view key) const {
  const OrderedJson& value = Value(key);
  if (value.is_string()) return !value.get_ref<const std::string&>().empty();
  return value.is_boolean() ? value.get<bool>() : !value.empty();
}

void Fields::Refuse(std::initializer_list<const char*> keys) const {
  for (const char* key : keys) {
    if (AsksFor(key)) Reject(key, "is not supported by this server; leave it out");
  }
}

std::optional<Fields> Fields::Object(std::string_view key) const {
  Fields section = Section(key);
  return section.json().is_object() ? std::optional(std::move(section)) : std::nullopt;
}

Fields Fields::Section(std::string_view key) const { return Fields(BasicJsonFields::Section(key)); }

Fields Fields::RequiredObject(std::string_view key) const {
  Require(key, "an object");
  return Section(key);
}

std::optional<std::string> Fields::ObjectText(std::string_view key) const {
  return Object(key) ? std::optional(Value(key).dump()) : std::nullopt;
}

std::vector<Fields> Fields::Objects(std::string_view key) const {
  // The length is checked before a reader is made for each entry.
  const OrderedJson& list = Value(key);
  if (list.is_array() && list.size() > kMaxMessages &&
      std::all_of(list.begin(), list.end(), std::mem_fn(&OrderedJson::is_object))) {
    Reject(key, fmt::format("has {} entries; send at most {}", list.size(), kMaxMessages));
    return {};
  }
  std::vector<Fields> objects;
  for (BasicJsonFields& entry : BasicJsonFields::Objects(key)) {
    objects.push_back(Fields(std::move(entry)));
  }
  return objects;
}

TokenIds Fields::Tokens(std::string_view key) const {
  return Has(key) ? TokensIn(Value(key), key) : TokenIds();
}

TokenIds Fields::TokensIn(const OrderedJson& array, std::string_view key) const {
  const auto is_id = [](const OrderedJson& value) {
    const std::optional<int64_t> id = AsInteger(value);
    return id && std::in_range<int32_t>(*id);
  };
  TokenIds ids;
  if (!array.is_array() || !std::all_of(array.begin(), array.end(), is_id)) {
    Reject(key, "must be an array of token ids");
    return ids;
  }
  for (const OrderedJson& id : array) ids.push_back(id.get<int32_t>());
  return ids;
}

}  // namespace spillway
