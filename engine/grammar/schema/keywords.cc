#include "engine/grammar/schema/keywords.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "engine/grammar/grammar_limits.h"
#include "engine/text/json_surrogates.h"

namespace spillway {
namespace {

bool IsSchema(const Schema& value) { return value.is_object() || value.is_boolean(); }
bool IsList(const Schema& value) { return value.is_array(); }
bool IsMap(const Schema& value) { return value.is_object(); }
bool IsText(const Schema& value) { return value.is_string(); }
bool IsNumber(const Schema& value) { return value.is_number(); }
bool IsCount(const Schema& value) { return value.is_number() && value.get<double>() >= 0; }
bool IsNames(const Schema& value) { return IsList(value) && std::ranges::all_of(value, IsText); }

// Each kind of value, with the keywords that take it between spaces.
struct KeywordKind {
  bool (*suits)(const Schema&);
  std::string_view description;
  std::string_view keywords;
};

constexpr std::array<KeywordKind, 7> kKeywordKinds = {{
    {IsSchema, "a schema",
     " items additionalProperties propertyNames unevaluatedItems unevaluatedProperties "},
    {IsList, "an array", " enum allOf anyOf oneOf prefixItems "},
    {IsMap, "an object", " properties patternProperties "},
    {IsText, "a string", " $ref pattern format "},
    {IsNumber, "a number", " minimum maximum exclusiveMinimum exclusiveMaximum multipleOf "},
    {IsCount, "a count", " minLength maxLength minItems maxItems minProperties maxProperties "},
    {IsNames, "an array of strings", " type required "},
}};

constexpr std::string_view kUnenforced =
    " not if contains uniqueItems dependencies dependentRequired dependentSchemas $dynamicRef"
    " $recursiveRef ";

bool IsAmong(const std::string& keyword, std::string_view keywords) {
  return keyword.find(' ') == std::string::npos &&
         keywords.find(" " + keyword + " ") != std::string_view::npos;
}

// Older drafts and some generators say these things differently.
void Respell(Schema& schema) {
  const auto take = [&](const char* keyword) {
    Schema value = schema.value(keyword, Schema());
    schema.erase(keyword);
    return value;
  };
  if (schema.contains("type") && schema["type"].is_string()) {
    schema["type"] = Schema::array({take("type")});
  }
  if (schema.contains("items") && schema["items"].is_array()) {
    schema["prefixItems"] = take("items");
    schema["items"] = take("additionalItems");
  }
  for (const auto& [flag, bound] :
       {std::pair("exclusiveMinimum", "minimum"), std::pair("exclusiveMaximum", "maximum")}) {
    if (schema.contains(flag) && schema[flag].is_boolean() && take(flag) == true) {
      schema[flag] = take(bound);
    }
  }
  if (schema.contains("required") && schema["required"].is_boolean()) take("required");
  if (schema.value("uniqueItems", Schema()) == false) take("uniqueItems");
  if (schema.contains("const")) schema["enum"] = Schema::array({take("const")});
  if (schema.value("not", Schema()) == Schema::object()) {
    take("not");
    schema["enum"] = Schema::array();
  }
}

}  // namespace

absl::Status CannotEnforce(Rigor rigor, std::string_view what) {
  if (rigor == Rigor::kIgnore) return absl::OkStatus();
  return InvalidArgument("has a schema with {}, which cannot be enforced; remove it", what);
}

absl::StatusOr<Schema> ParseSchema(std::string_view text) {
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
  std::string mended;
  Schema schema =
      Schema::parse(ReplaceLoneSurrogates(text, mended), nullptr, /*allow_exceptions=*/false);
  if (schema.is_discarded()) return InvalidArgument("has a schema that is not valid JSON");
  return schema;
}

absl::StatusOr<Schema> KeywordsOf(const Schema& schema, Rigor rigor) {
  if (!IsSchema(schema)) {
    return InvalidArgument("has a JSON {} where a schema belongs", schema.type_name());
  }
  Schema keywords = Schema::object();
  if (schema == false) keywords["enum"] = Schema::array();
  if (schema.is_boolean()) return keywords;
  Schema respelled = schema;
  Respell(respelled);
  for (const auto& [keyword, value] : respelled.get_ref<Schema::object_t&>()) {
    if (value.is_null()) continue;
    if (IsAmong(keyword, kUnenforced)) {
      SPILLWAY_RETURN_IF_ERROR(CannotEnforce(rigor, fmt::format("'{}'", keyword)));
    }
    for (const KeywordKind& kind : kKeywordKinds) {
      if (!IsAmong(keyword, kind.keywords)) continue;
      if (!kind.suits(value)) {
        return InvalidArgument("has a schema whose '{}' is not {}", keyword, kind.description);
      }
      if (keyword != "oneOf") {
        keywords[keyword] = value;
      } else if (respelled.contains("anyOf")) {
        SPILLWAY_RETURN_IF_ERROR(CannotEnforce(rigor, "'oneOf' beside 'anyOf'"));
      } else {
        keywords["anyOf"] = value;
      }
    }
  }
  return keywords;
}

}  // namespace spillway
