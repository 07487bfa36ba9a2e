#include "engine/text/reply/tool_calls/parameter_types.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "base/json_fields.h"
#include "engine/text/json_strings.h"

namespace spillway {
namespace {

// Schemas that were made from Python code, or for Gemini, use type names that JSON Schema lacks.
JsonKinds KindOfTypeName(std::string name) {
  absl::AsciiStrToLower(&name);
  if (name == "string" || name == "str") return kJsonString;
  if (name == "integer" || name == "int") return kJsonInteger;
  if (name == "number" || name == "float") return kJsonNumber;
  if (name == "boolean" || name == "bool") return kJsonBoolean;
  if (name == "null") return kJsonNull;
  if (name == "array" || name == "list" || name == "tuple") return kJsonArray;
  return name == "object" || name == "dict" ? kJsonObject : kAnyJsonKind;
}

JsonKinds KindOfType(const nlohmann::json& type) {
  return type.is_string() ? KindOfTypeName(type.get<std::string>()) : kAnyJsonKind;
}

bool HasStringKeywords(const nlohmann::json& schema) {
  return schema.contains("pattern") || schema.contains("minLength") || schema.contains("maxLength");
}

// Visits each subschema once, so that references can neither loop nor multiply the work.
class SchemaKinds {
 public:
  explicit SchemaKinds(const nlohmann::json& root) : root_(root) {}

  ParameterTypes Read() && {
    types_.others = 0;
    AddProperties(root_, 0);
    if (types_.others == 0) types_.others = kAnyJsonKind;
    return std::move(types_);
  }

 private:
  static constexpr int kMaxDepth = 64;

  void AddProperties(const nlohmann::json& schema, int depth) {
    if (depth > kMaxDepth || !visited_.insert(&schema).second) return;
    const JsonFields fields(schema);
    if (const nlohmann::json& properties = fields.Value("properties"); properties.is_object()) {
      for (const auto& [name, property] : properties.items()) {
        types_.by_name[name] |= KindsOf(property, 0);
      }
    }
    if (const nlohmann::json& others = fields.Value("additionalProperties");
        others.is_object() || others == true) {
      types_.others |= KindsOf(others, 0);
    }
    for (const nlohmann::json& property : fields.Value("patternProperties")) {
      types_.others |= KindsOf(property, 0);
    }
    AddProperties(ReferenceTarget(schema), depth + 1);
    for (const char* key : {"allOf", "anyOf", "oneOf"}) {
      for (const nlohmann::json& part : fields.Value(key)) AddProperties(part, depth + 1);
    }
  }

  JsonKinds KindsOf(const nlohmann::json& schema, int depth) {
    if (!schema.is_object() || depth > kMaxDepth) return kAnyJsonKind;
    const auto [known, is_new] = kinds_.try_emplace(&schema, kAnyJsonKind);
    if (!is_new) return known->second;

    const JsonFields fields(schema);
    JsonKinds kinds = KindsOf(ReferenceTarget(schema), depth + 1);
    const auto narrow_to_any_of = [&](const char* key, const auto& kinds_of_entry) {
      JsonKinds any = 0;
      for (const nlohmann::json& entry : fields.Value(key)) any |= kinds_of_entry(entry);
      if (any != 0) kinds &= any;
    };
    const auto of_part = [&](const nlohmann::json& part) { return KindsOf(part, depth + 1); };
    const auto of_value = [&](const nlohmann::json& value) {
      if (!value.is_string()) return KindOfTypeName(value.type_name());
      types_.listed_strings.insert(value.get<std::string>());
      return kJsonListedString;
    };
    narrow_to_any_of("type", KindOfType);  // a lone name is iterated as one entry
    narrow_to_any_of("enum", of_value);
    const JsonKinds stated = schema.contains("type") ? kinds : 0;
    narrow_to_any_of("anyOf", of_part);
    narrow_to_any_of("oneOf", of_part);
    for (const nlohmann::json& part : fields.Value("allOf")) kinds &= of_part(part);
    kinds |= stated & ~kJsonString;  // a part about strings does not rule the other types out
    if (schema.contains("const")) kinds &= of_value(schema.at("const"));
    if (kinds == kAnyJsonKind && HasStringKeywords(schema)) kinds = kJsonString;
    if (fields.Value("nullable") == true) kinds |= kJsonNull;
    return known->second = kinds;
  }

  // Returns JSON null unless "$ref" points into this document.
  [[nodiscard]] const nlohmann::json& ReferenceTarget(const nlohmann::json& schema) const {
    static const nlohmann::json nothing;
    const std::string path = JsonFields(schema).String("$ref").value_or("");
    try {
      return path.starts_with('#') ? root_.at(nlohmann::json::json_pointer(path.substr(1)))
                                   : nothing;
    } catch (const nlohmann::json::exception&) {
      return nothing;
    }
  }

  const nlohmann::json& root_;
  std::map<const nlohmann::json*, JsonKinds> kinds_;
  std::set<const nlohmann::json*> visited_;
  ParameterTypes types_;
};

}  // namespace

ParameterTypes ReadParameterTypes(std::string_view schema) {
  std::string copy;
  const nlohmann::json root = nlohmann::json::parse(ReplaceLoneSurrogates(schema, copy), nullptr,
                                                    /*allow_exceptions=*/false);
  return SchemaKinds(root).Read();
}

}  // namespace spillway
