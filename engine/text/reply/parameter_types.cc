#include "engine/text/reply/parameter_types.h"

#include <nlohmann/json.hpp>
#include <set>

#include "engine/text/reply/json_text.h"
#include "engine/text/text_file.h"

namespace spillway {
namespace {

JsonKinds KindOfTypeName(std::string_view name) {
  if (name == "string") return kJsonString;
  if (name == "number" || name == "integer") return kJsonNumber;
  if (name == "boolean") return kJsonBoolean;
  if (name == "null") return kJsonNull;
  if (name == "array") return kJsonArray;
  return name == "object" ? kJsonObject : kAnyJsonKind;
}

JsonKinds KindOfType(const nlohmann::json& type) {
  return type.is_string() ? KindOfTypeName(type.get_ref<const std::string&>()) : kAnyJsonKind;
}

JsonKinds KindOfFirstByte(char byte) {
  if (byte == '"') return kJsonString;
  if (byte == '-' || (byte >= '0' && byte <= '9')) return kJsonNumber;
  if (byte == 't' || byte == 'f') return kJsonBoolean;
  if (byte == 'n') return kJsonNull;
  if (byte == '[') return kJsonArray;
  return byte == '{' ? kJsonObject : 0;
}

// Visits each subschema once, so that references can neither loop nor multiply the work.
class SchemaKinds {
 public:
  explicit SchemaKinds(const nlohmann::json& root) : root_(root) {}

  void AddProperties(const nlohmann::json& schema, int depth, ParameterTypes& types) {
    if (depth > kMaxDepth || !listed_.insert(&schema).second) return;
    if (const nlohmann::json& properties = SettingOf(schema, "properties");
        properties.is_object()) {
      for (const auto& [name, property] : properties.items()) types[name] |= KindsOf(property, 0);
    }
    AddProperties(Referred(schema), depth + 1, types);
    for (const char* key : {"allOf", "anyOf", "oneOf"}) {
      for (const nlohmann::json& part : SettingOf(schema, key)) {
        AddProperties(part, depth + 1, types);
      }
    }
  }

 private:
  static constexpr int kMaxDepth = 64;

  JsonKinds KindsOf(const nlohmann::json& schema, int depth) {
    if (!schema.is_object() || depth > kMaxDepth) return kAnyJsonKind;
    const auto [known, is_new] = kinds_.try_emplace(&schema, kAnyJsonKind);
    if (!is_new) return known->second;

    JsonKinds kinds = KindsOf(Referred(schema), depth + 1);
    const auto narrow_to_any_of = [&](const char* key, const auto& kinds_of_entry) {
      JsonKinds any = 0;
      for (const nlohmann::json& entry : SettingOf(schema, key)) any |= kinds_of_entry(entry);
      if (any != 0) kinds &= any;
    };
    const auto of_part = [&](const nlohmann::json& part) { return KindsOf(part, depth + 1); };
    const auto of_value = [](const nlohmann::json& value) {
      return KindOfTypeName(value.type_name());
    };
    narrow_to_any_of("type", KindOfType);  // a lone name is iterated as one entry
    narrow_to_any_of("enum", of_value);
    narrow_to_any_of("anyOf", of_part);
    narrow_to_any_of("oneOf", of_part);
    for (const nlohmann::json& part : SettingOf(schema, "allOf")) kinds &= of_part(part);
    if (schema.contains("const")) kinds &= of_value(schema.at("const"));
    if (SettingOf(schema, "nullable") == true) kinds |= kJsonNull;
    return known->second = kinds;
  }

  // Null unless "$ref" points into this document.
  [[nodiscard]] const nlohmann::json& Referred(const nlohmann::json& schema) const {
    static const nlohmann::json nothing;
    const nlohmann::json& reference = SettingOf(schema, "$ref");
    if (!reference.is_string()) return nothing;
    const auto& path = reference.get_ref<const std::string&>();
    try {
      return path.starts_with('#') ? root_.at(nlohmann::json::json_pointer(path.substr(1)))
                                   : nothing;
    } catch (const nlohmann::json::exception&) {
      return nothing;
    }
  }

  const nlohmann::json& root_;
  std::map<const nlohmann::json*, JsonKinds> kinds_;
  std::set<const nlohmann::json*> listed_;
};

}  // namespace

ParameterTypes ReadParameterTypes(std::string_view schema) {
  const nlohmann::json root = nlohmann::json::parse(schema, nullptr, /*allow_exceptions=*/false);
  ParameterTypes types;
  SchemaKinds(root).AddProperties(root, 0, types);
  return types;
}

std::string JsonOfBareValue(std::string_view text, JsonKinds admitted) {
  std::string_view value = text.substr(0, text.find_last_not_of(kJsonSpace) + 1);
  value.remove_prefix(std::min(value.size(), value.find_first_not_of(kJsonSpace)));
  // Templates print past values as Python does, and models follow them.
  if (value == "True") value = "true";
  if (value == "False") value = "false";
  if (value == "None") value = "null";
  const JsonKinds kind = value.empty() ? 0 : KindOfFirstByte(value.front());
  const bool wanted = kind != 0 && ((admitted & kind) != 0 || (admitted & kJsonString) == 0);
  if (wanted && IsJson(value)) return std::string(value);
  std::string json = "\"";
  AppendJsonEscaped(text, json);
  return json + '"';
}

}  // namespace spillway
