#include "engine/grammar/schema/simplify.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "engine/grammar/ascii_excerpt.h"
#include "engine/grammar/grammar_limits.h"
#include "engine/grammar/pattern.h"
#include "engine/grammar/schema/merge.h"
#include "engine/grammar/schema/references.h"
#include "engine/grammar/schema/scalars.h"

namespace spillway {
namespace {

// Without a `type`, a schema is taken to want the type that its keywords are about.
Schema TypesOf(const Schema& keywords) {
  if (keywords.contains("type")) return keywords["type"];
  const auto has_any = [&](std::initializer_list<const char*> names) {
    return std::ranges::any_of(names, [&](const char* name) { return keywords.contains(name); });
  };
  const char* type = "object";
  if (has_any({"pattern", "format", "minLength", "maxLength"})) type = "string";
  if (has_any({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})) {
    type = "number";
  }
  if (has_any({"items", "prefixItems", "unevaluatedItems", "minItems", "maxItems"})) type = "array";
  return Schema::array({type});
}

Schema AnyOf(Schema branches) {
  std::erase(branches.get_ref<Schema::array_t&>(), Schema(false));
  if (branches.empty()) return Schema(false);
  return branches.size() == 1 ? branches[0] : Schema({{"anyOf", std::move(branches)}});
}

class SchemaSimplifier {
 public:
  SchemaSimplifier(const Schema& root, Rigor rigor, const WorkBudget& budget)
      : root_(root), rigor_(rigor), budget_(budget) {}

  absl::StatusOr<Schema> Run(const Schema& also) {
    SPILLWAY_ASSIGN_OR_RETURN(Schema result, Inline(AllOf(root_, also), 0));
    if (result == false) return InvalidArgument("has a schema that no value satisfies");
    Schema definitions = Schema::array();
    for (; !undefined_.empty(); undefined_.pop_front()) {
      SPILLWAY_ASSIGN_OR_RETURN(Schema definition, Inline(undefined_.front(), 0));
      definitions.push_back(std::move(definition));
    }
    SPILLWAY_RETURN_IF_ERROR(CheckFinite(definitions, budget_));
    if (!definitions.empty()) result["$defs"] = std::move(definitions);
    return result;
  }

 private:
  // Whatever involves a reference becomes a definition, once, so that recursion comes to an end.
  absl::StatusOr<Schema> Part(const Schema& schema, int depth) {
    if (!schema.contains("$ref") && !schema.contains("allOf")) return Inline(schema, depth + 1);
    SPILLWAY_ASSIGN_OR_RETURN(Schema keywords, KeywordsOf(schema, rigor_));
    const auto [entry, added] = numbers_.emplace(keywords.dump(), numbers_.size());
    if (added) undefined_.push_back(std::move(keywords));
    return ReferenceTo(entry->second);
  }

  // The keywords of a schema, with those of its `$ref` and `allOf` merged in.
  absl::StatusOr<Schema> Gather(const Schema& schema) {
    Schema gathered = Schema::object();
    std::set<const Schema*> followed;
    bool circular = false;
    for (std::deque<Schema> parts(1, schema); !parts.empty(); parts.pop_front()) {
      SPILLWAY_RETURN_IF_ERROR(budget_.status());
      if (++subschemas_ > kMaxSubschemas) {
        return InvalidArgument("has a schema that expands to more than {} parts; simplify it",
                               kMaxSubschemas);
      }
      SPILLWAY_ASSIGN_OR_RETURN(Schema keywords, KeywordsOf(parts.front(), rigor_));
      if (keywords.contains("$ref")) {
        SPILLWAY_ASSIGN_OR_RETURN(const Schema* target, FollowReference(root_, keywords["$ref"]));
        const bool is_new = followed.insert(target).second;
        if (is_new) parts.push_back(*target);
        circular = circular || !is_new;
      }
      for (Schema& part : keywords["allOf"]) parts.push_back(std::move(part));
      keywords.erase("$ref");
      keywords.erase("allOf");
      SPILLWAY_RETURN_IF_ERROR(MergeKeywords(gathered, std::move(keywords), rigor_));
    }
    if (circular && gathered.empty())
      return InvalidArgument("has a $ref that leads only to itself");
    return gathered;
  }

  absl::StatusOr<Schema> Inline(const Schema& schema, int depth) {
    if (depth > kMaxSchemaDepth) {
      return InvalidArgument("has a schema nested deeper than {}; flatten it", kMaxSchemaDepth);
    }
    SPILLWAY_ASSIGN_OR_RETURN(Schema keywords, Gather(schema));
    if (keywords.empty()) return keywords;
    if (keywords.contains("anyOf")) return Branches(std::move(keywords), depth);
    if (keywords.contains("enum")) return EnumSchema(keywords);
    Schema branches = Schema::array();
    for (const Schema& type : TypesOf(keywords)) {
      SPILLWAY_ASSIGN_OR_RETURN(Schema branch, OfType(keywords, type, depth));
      branches.push_back(std::move(branch));
    }
    return AnyOf(std::move(branches));
  }

  absl::StatusOr<Schema> Branches(Schema keywords, int depth) {
    const Schema options = std::move(keywords["anyOf"]);
    keywords.erase("anyOf");
    Schema branches = Schema::array();
    for (const Schema& option : options) {
      auto branch =
          keywords.empty() ? Part(option, depth) : Inline(AllOf(keywords, option), depth + 1);
      // pydantic's Decimal is a number, or a string whose pattern has a lookahead.
      const bool spells_number = !branches.empty() && option.contains("pattern") &&
                                 branches[0].contains("type") && branches[0]["type"] == "number";
      if (!branch.ok() && spells_number) continue;
      SPILLWAY_RETURN_IF_ERROR(branch.status());
      branches.push_back(*std::move(branch));
    }
    return AnyOf(std::move(branches));
  }

  absl::StatusOr<Schema> OfType(const Schema& keywords, const std::string& type, int depth) {
    if (type == "object") return Object(keywords, depth);
    if (type == "array") return Array(keywords, depth);
    if (type == "string") return StringSchema(keywords, rigor_);
    if (type == "integer" || type == "number") {
      return NumberSchema(keywords, type == "integer", rigor_);
    }
    if (type == "boolean" || type == "null") return Schema({{"type", type}});
    return InvalidArgument("has a schema with the unknown type '{}'", AsciiExcerpt(type));
  }

  absl::StatusOr<Schema> Array(const Schema& keywords, int depth) {
    Schema schema = {{"type", "array"}};
    if (!CopyCounts(keywords, "minItems", "maxItems", schema)) return Schema(false);
    const size_t least = schema.value("minItems", 0);
    size_t listed = 0;
    Schema rest = keywords.value("items", keywords.value("unevaluatedItems", Schema()));
    for (const Schema& item : keywords.value("prefixItems", Schema::array())) {
      SPILLWAY_ASSIGN_OR_RETURN(Schema part, Part(item, depth));
      if (part == false) rest = false;
      if (part == false || listed == schema.value("maxItems", SIZE_MAX)) break;
      schema["prefixItems"].push_back(std::move(part));
      ++listed;
    }
    if (rest.is_null()) rest = listed == 0 || listed < least;
    SPILLWAY_ASSIGN_OR_RETURN(rest, Part(rest, depth));
    if (rest == false && listed < least) return Schema(false);
    schema["items"] = std::move(rest);
    return schema;
  }

  absl::StatusOr<Schema> Object(const Schema& keywords, int depth) {
    Schema schema = {{"type", "object"}};
    if (!CopyCounts(keywords, "minProperties", "maxProperties", schema)) return Schema(false);
    const Schema others =
        keywords.value("additionalProperties", keywords.value("unevaluatedProperties", Schema()));
    Schema wanted = keywords.value("properties", Schema::object());
    std::set<std::string> required;
    const Schema names = keywords.value("required", Schema::array());
    SPILLWAY_RETURN_IF_ERROR(CheckCopies(names.size(), others));
    for (const std::string name : names) {
      required.insert(name);
      if (std::ssize(required) > kMaxSchemaKeys) {
        return InvalidArgument("has a schema of more than {} keys; shorten it", kMaxSchemaKeys);
      }
      if (!wanted.contains(name)) wanted[name] = others.is_null() ? Schema(true) : others;
    }
    Schema::object_t properties;
    for (const auto& [name, property] : wanted.get_ref<const Schema::object_t&>()) {
      SPILLWAY_ASSIGN_OR_RETURN(Schema part, Part(property, depth));
      if (part == false && required.contains(name)) return Schema(false);
      if (part != false) properties.emplace_back(name, std::move(part));
    }
    if (!properties.empty()) schema["properties"] = std::move(properties);
    if (!required.empty()) schema["required"] = required;
    // A model invents no properties beside the listed ones, unless it is invited to.
    const bool open = !keywords.contains("properties") ||
                      schema.value("minProperties", size_t{0}) > wanted.size();
    SPILLWAY_RETURN_IF_ERROR(
        AddOtherProperties(keywords, others.is_null() ? Schema(open) : others, depth, schema));
    return schema;
  }

  absl::Status AddOtherProperties(const Schema& keywords, const Schema& others, int depth,
                                  Schema& schema) {
    const Schema patterns = keywords.value("patternProperties", Schema::object());
    for (const auto& [text, property] : patterns.get_ref<const Schema::object_t&>()) {
      SPILLWAY_ASSIGN_OR_RETURN(const auto pattern, PreparePattern(text, PatternUse::kInSchema));
      SPILLWAY_ASSIGN_OR_RETURN(Schema part, Part(property, depth));
      if (part != false) schema["patternProperties"][pattern] = std::move(part);
    }
    // A free key could match one of the patterns, and escape its schema.
    SPILLWAY_ASSIGN_OR_RETURN(Schema rest, Part(patterns.empty() ? others : Schema(false), depth));
    const Schema text = {{"type", "string"}};
    Schema names = text;
    if (keywords.contains("propertyNames")) {
      SPILLWAY_ASSIGN_OR_RETURN(names, Inline(AllOf(keywords["propertyNames"], text), depth + 1));
    }
    if (names == false) rest = false;
    if (names != text && !patterns.empty()) {
      SPILLWAY_RETURN_IF_ERROR(CannotEnforce(rigor_, "'propertyNames' beside 'patternProperties'"));
    }
    if (names != text && rest != false) schema["propertyNames"] = std::move(names);
    schema["additionalProperties"] = std::move(rest);
    return absl::OkStatus();
  }

  const Schema& root_;
  const Rigor rigor_;
  const WorkBudget& budget_;
  std::map<std::string, size_t> numbers_;  // of definitions, by their text
  std::deque<Schema> undefined_;
  int subschemas_ = 0;
};

}  // namespace

absl::StatusOr<Schema> SimplifySchema(std::string_view text, const Schema& also, Rigor rigor,
                                      const WorkBudget& budget) {
  SPILLWAY_ASSIGN_OR_RETURN(const Schema root, ParseSchema(text));
  return SchemaSimplifier(root, rigor, budget).Run(also);
}

}  // namespace spillway
