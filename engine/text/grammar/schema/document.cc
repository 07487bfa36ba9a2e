#include "engine/text/grammar/schema/document.h"

#include <charconv>
#include <cmath>
#include <utility>

#include "base/json_fields.h"
#include "engine/text/grammar/grammar_limits.h"
#include "engine/text/json_strings.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

bool IsSchema(const Schema& value) { return value.is_object() || value.is_boolean(); }
bool IsList(const Schema& value) { return value.is_array(); }
bool IsText(const Schema& value) { return value.is_string(); }
bool IsValue(const Schema& /*value*/) { return true; }
bool IsCount(const Schema& value) { return value.is_number() && value.get<double>() >= 0; }
bool IsFactor(const Schema& value) { return value.is_number() && value.get<double>() > 0; }
bool IsNumber(const Schema& value) { return value.is_number(); }
bool IsNames(const Schema& value) { return IsList(value) && std::ranges::all_of(value, IsText); }
bool IsSchemas(const Schema& value) {
  return IsList(value) && std::ranges::all_of(value, IsSchema);
}
bool IsSchemaMap(const Schema& value) {
  return value.is_object() && std::ranges::all_of(value, IsSchema);
}
// These also accept the forms of older drafts.
bool IsTypes(const Schema& value) { return IsText(value) || IsNames(value); }
bool IsItems(const Schema& value) { return IsSchema(value) || IsSchemas(value); }
bool IsExclusive(const Schema& value) { return value.is_number() || value.is_boolean(); }
bool IsRequired(const Schema& value) { return IsNames(value) || value.is_boolean(); }

constexpr unsigned kNumbers = BitOf(ValueKind::kNumber);
constexpr unsigned kStrings = BitOf(ValueKind::kString);
constexpr unsigned kArrays = BitOf(ValueKind::kArray);
constexpr unsigned kObjects = BitOf(ValueKind::kObject);

// Keywords that constrain the same kind of value and have the same type, with spaces around each.
struct KeywordGroup {
  std::string_view names;
  unsigned about;
  bool (*is_valid)(const Schema&);
  std::string_view description;
};

constexpr std::array<KeywordGroup, 18> kKeywordGroups = {{
    {" type ", 0, IsTypes, "an array of strings"},
    {" enum ", 0, IsList, "an array"},
    {" const ", 0, IsValue, ""},
    {" $ref ", 0, IsText, "a string"},
    {" allOf anyOf oneOf ", 0, IsSchemas, "an array of schemas"},
    {" minimum maximum ", kNumbers, IsNumber, "a number"},
    {" exclusiveMinimum exclusiveMaximum ", kNumbers, IsExclusive, "a number"},
    {" multipleOf ", kNumbers, IsFactor, "a number above 0"},
    {" minLength maxLength ", kStrings, IsCount, "a count"},
    {" pattern format ", kStrings, IsText, "a string"},
    {" minItems maxItems ", kArrays, IsCount, "a count"},
    {" prefixItems ", kArrays, IsSchemas, "an array of schemas"},
    {" items ", kArrays, IsItems, "a schema"},
    {" additionalItems unevaluatedItems ", kArrays, IsSchema, "a schema"},
    {" minProperties maxProperties ", kObjects, IsCount, "a count"},
    {" required ", kObjects, IsRequired, "an array of strings"},
    {" properties patternProperties ", kObjects, IsSchemaMap, "an object of schemas"},
    {" additionalProperties unevaluatedProperties propertyNames ", kObjects, IsSchema, "a schema"},
}};

constexpr std::string_view kUnenforced =
    " not if contains uniqueItems dependencies dependentRequired dependentSchemas $dynamicRef"
    " $recursiveRef ";

bool IsAmong(std::string_view name, std::string_view names) {
  return name.find(' ') == std::string_view::npos &&
         names.find(fmt::format(" {} ", name)) != std::string_view::npos;
}

Schemas ElementsOf(const Schema& array) {
  Schemas elements;
  for (const Schema& element : array) elements.push_back(&element);
  return elements;
}

std::string PercentDecoded(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    uint8_t byte = text[i];
    if (byte == '%' && i + 2 < text.size()) {
      std::from_chars(&text[i + 1], &text[i + 2] + 1, byte, 16);
      i += 2;
    }
    decoded += static_cast<char>(byte);
  }
  return decoded;
}

absl::Status ReadTypes(const Schema& types, Keywords& keywords) {
  constexpr std::array kNames = {"null", "boolean", "number", "string", "array", "object"};
  unsigned kinds = 0;
  bool integer = false;
  for (const Schema& type : types) {  // a lone name is iterated as one entry
    const auto& name = type.get_ref<const std::string&>();
    const size_t index = std::ranges::find(kNames, name) - kNames.begin();
    if (index < kNames.size()) {
      kinds |= BitOf(kValueKinds[index]);
    } else if (name == "integer") {
      integer = true;
    } else {
      return InvalidArgument("has a schema with the unknown type '{}'", AsciiExcerpt(name));
    }
  }
  keywords.integer = integer && (kinds & kNumbers) == 0;
  keywords.kinds &= kinds | (integer ? kNumbers : 0);
  return absl::OkStatus();
}

// The JSON parser has rounded an integer this large, so it cannot be written back exactly.
bool HasHugeNumber(const Schema& value) {
  if (value.is_structured()) return std::ranges::any_of(value, HasHugeNumber);
  return value.is_number_float() && std::abs(value.get<double>()) >= 0x1p63;
}

void ReadCount(std::string_view name, double count, Keywords& keywords) {
  Counts& counts = name.ends_with("Length")  ? keywords.length
                   : name.ends_with("Items") ? keywords.item_count
                                             : keywords.property_count;
  constexpr double kHugeCount = 1 << 30;
  if (name.starts_with("min")) {
    counts.min = static_cast<int32_t>(std::ceil(std::min(count, kHugeCount)));
  } else if (count < kHugeCount) {
    counts.max = static_cast<int32_t>(count);
  }
}

void ReadSubschemas(const Schema& schema, std::string_view name, const Schema& value,
                    Keywords& keywords) {
  if (name == "allOf") {
    for (const Schema& part : value) keywords.all_of.push_back(&part);
  } else if (name == "anyOf" || name == "oneOf") {
    (name == "anyOf" ? keywords.any_of : keywords.one_of) = ElementsOf(value);
    if (value.empty()) keywords.kinds = 0;
    // pydantic does not require a tag that has a default, but cannot read a union without it.
    const Schema& tag = JsonFields(schema).Section("discriminator").Value("propertyName");
    if (tag.is_string()) keywords.required.emplace_back(tag.get_ref<const std::string&>());
  } else if (value.is_array()) {
    keywords.prefix_items = ElementsOf(value);
  } else if (name == "items" || name == "additionalItems") {
    if (name == "items" || JsonFields(schema).IsArray("items")) keywords.items = &value;
  }
}

}  // namespace

ValueKind KindOf(const Schema& value) {
  if (value.is_structured()) return value.is_array() ? ValueKind::kArray : ValueKind::kObject;
  if (value.is_string()) return ValueKind::kString;
  if (value.is_number()) return ValueKind::kNumber;
  return value.is_boolean() ? ValueKind::kBoolean : ValueKind::kNull;
}

absl::StatusOr<std::unique_ptr<SchemaDocument>> SchemaDocument::Parse(
    std::string_view text, OnUnsupported on_unsupported) {
  // The limits are checked on the text, before the parser spends time or stack on it.
  int depth = 0;
  int keys = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') quoted = !quoted;
    if (text[i] == '\\') ++i;
    if (quoted || i == text.size()) continue;
    if (text[i] == ']' || text[i] == '}') --depth;
    if ((text[i] == '[' || text[i] == '{') && ++depth > kMaxSchemaDepth) {
      return InvalidArgument("has a schema nested deeper than {}; flatten it", kMaxSchemaDepth);
    }
    if (text[i] == ':' && ++keys > kMaxSchemaKeys) {
      return InvalidArgument("has a schema of more than {} keys; shorten it", kMaxSchemaKeys);
    }
  }
  std::string copy;
  const auto as_written = nlohmann::ordered_json::parse(ReplaceLoneSurrogates(text, copy), nullptr,
                                                        /*allow_exceptions=*/false);
  if (as_written.is_discarded()) return InvalidArgument("has a schema that is not valid JSON");
  auto document = std::make_unique<SchemaDocument>(Schema(as_written), on_unsupported);
  document->NotePositions(document->root_, as_written);
  return document;
}

void SchemaDocument::NotePositions(const Schema& value, const nlohmann::ordered_json& as_written) {
  if (value.is_array()) {
    for (size_t i = 0; i < value.size(); ++i) NotePositions(value[i], as_written[i]);
  } else if (value.is_object()) {
    for (const auto& member : as_written.items()) {
      const Schema& kept = value.at(member.key());
      positions_.emplace(&kept, positions_.size());
      NotePositions(kept, member.value());
    }
  }
}

size_t SchemaDocument::PositionOf(const Schema& member) const {
  const auto found = positions_.find(&member);
  return found == positions_.end() ? SIZE_MAX : found->second;
}

SchemaDocument::SchemaDocument(Schema root, OnUnsupported on_unsupported)
    : root_(std::move(root)), on_unsupported_(on_unsupported) {
  FindResources(root_, root_);
}

void SchemaDocument::FindResources(const Schema& value, const Schema& resource) {
  if (!value.is_structured()) return;
  const auto* id = JsonFields(value).Value("$id").get_ptr<const std::string*>();
  const bool is_resource = id != nullptr && !id->empty() && !id->starts_with('#');
  const Schema& nearest = is_resource ? value : resource;
  if (value.contains("$ref")) resources_[&value] = &nearest;
  for (const Schema& part : value) FindResources(part, nearest);
}

absl::StatusOr<const Keywords*> SchemaDocument::Read(const Schema& schema) {
  if (const auto known = keywords_.find(&schema); known != keywords_.end()) return &known->second;
  Keywords keywords;
  if (schema.is_object()) {
    for (const auto& [name, value] : schema.get_ref<const Schema::object_t&>()) {
      if (value.is_null() && name != "const") continue;
      SPILLWAY_RETURN_IF_ERROR(Refuse(ReadKeyword(schema, name, value, keywords)));
    }
  } else if (!schema.is_boolean()) {
    SPILLWAY_RETURN_IF_ERROR(
        Refuse(InvalidArgument("has a JSON {} where a schema belongs", schema.type_name())));
  } else if (!schema.get<bool>()) {
    keywords = {.names = {"false"}, .kinds = 0};
  }
  return &(keywords_[&schema] = std::move(keywords));
}

absl::Status SchemaDocument::ReadKeyword(const Schema& schema, std::string_view name,
                                         const Schema& value, Keywords& keywords) const {
  if (name == "not" && value.is_object() && value.empty()) {  // zod's never()
    keywords.names.push_back(name);
    keywords.kinds = 0;
    return absl::OkStatus();
  }
  if (IsAmong(name, kUnenforced) && (name != "uniqueItems" || value != false)) {
    return CannotEnforce(fmt::format("'{}'", name));
  }
  const auto* group = std::ranges::find_if(
      kKeywordGroups, [&](const KeywordGroup& entry) { return IsAmong(name, entry.names); });
  if (group == kKeywordGroups.end()) return absl::OkStatus();
  if (!group->is_valid(value)) {
    return InvalidArgument("has a schema whose '{}' is not {}", name, group->description);
  }
  if (name == "required" && value.is_boolean()) return absl::OkStatus();
  keywords.names.push_back(name);
  keywords.implied_kinds |= group->about;

  static const std::map<std::string_view, const Schema * Keywords::*> plain_keywords = {
      {"pattern", &Keywords::pattern},
      {"format", &Keywords::format},
      {"unevaluatedItems", &Keywords::unevaluated_items},
      {"properties", &Keywords::properties},
      {"patternProperties", &Keywords::pattern_properties},
      {"additionalProperties", &Keywords::additional_properties},
      {"unevaluatedProperties", &Keywords::unevaluated_properties},
      {"propertyNames", &Keywords::property_names}};
  if (name == "type") return ReadTypes(value, keywords);
  if (name == "$ref") return ReadReference(schema, value, keywords);
  if (const auto member = plain_keywords.find(name); member != plain_keywords.end()) {
    keywords.*member->second = &value;
  } else if (name == "enum" || name == "const") {
    if (HasHugeNumber(value)) return CannotEnforce(fmt::format("a '{}' beyond 64 bits", name));
    keywords.enums.push_back(name == "enum" ? ElementsOf(value) : Schemas{&value});
    unsigned kinds = 0;
    for (const Schema* listed : keywords.enums.back()) kinds |= BitOf(KindOf(*listed));
    keywords.kinds &= kinds;
  } else if (name == "required") {
    for (const Schema& key : value) {
      keywords.required.emplace_back(key.get_ref<const std::string&>());
    }
  } else if (name == "multipleOf") {
    const auto factor = value.get<double>();
    if (factor != std::trunc(factor) || factor > kMaxMultipleOf) {
      return CannotEnforce("a 'multipleOf' that is large or fractional");
    }
    keywords.multiple_of = static_cast<int32_t>(factor);
  } else if (group->about == kNumbers) {
    const bool is_minimum = name.ends_with("inimum");
    const Schema& flag =
        JsonFields(schema).Value(is_minimum ? "exclusiveMinimum" : "exclusiveMaximum");
    const bool exclusive = name.starts_with("exclusive") || flag == true;
    if (value.is_number()) keywords.bounds.push_back({&value, is_minimum, exclusive});
  } else if (group->is_valid == IsCount) {
    ReadCount(name, value.get<double>(), keywords);
  } else {
    ReadSubschemas(schema, name, value, keywords);
  }
  return absl::OkStatus();
}

// Nothing outside the document is ever fetched.
absl::Status SchemaDocument::ReadReference(const Schema& schema, const std::string& reference,
                                           Keywords& keywords) const {
  const auto dangling = [&] {
    return InvalidArgument("has a schema with the $ref '{}', which is not a path within it",
                           AsciiExcerpt(reference));
  };
  if (!reference.starts_with('#')) return dangling();
  try {
    const Schema::json_pointer path(PercentDecoded(reference.substr(1)));
    keywords.all_of.push_back(&resources_.at(&schema)->at(path));
    return absl::OkStatus();
  } catch (const Schema::exception&) {
    return dangling();
  }
}

const Schema& SchemaDocument::SchemaOfValue(const Schema& value) {
  Schema& schema = value_schemas_[&value];
  if (!schema.is_null()) return schema;
  if (value.is_array()) {
    schema = {{"minItems", value.size()}, {"maxItems", value.size()}};
    for (const Schema& item : value) schema["prefixItems"].emplace_back()["const"] = item;
    return schema;
  }
  schema = {{"maxProperties", value.size()}};
  for (const auto& [key, property] : value.get_ref<const Schema::object_t&>()) {
    schema["properties"][key]["const"] = property;
    schema["required"].push_back(key);
  }
  return schema;
}

absl::Status SchemaDocument::Refuse(absl::Status error) const {
  return on_unsupported_ == OnUnsupported::kRefuse ? std::move(error) : absl::OkStatus();
}

absl::Status SchemaDocument::CannotEnforce(std::string_view what) const {
  return Refuse(InvalidArgument("has a schema with {}, which cannot be enforced; remove it", what));
}

}  // namespace spillway
