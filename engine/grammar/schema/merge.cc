#include "engine/grammar/schema/merge.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "engine/grammar/grammar_limits.h"

namespace spillway {
namespace {

Schema CommonTypes(const Schema& first, const Schema& second) {
  Schema common = Schema::array();
  for (const char* type : {"object", "array", "string", "number", "integer", "boolean", "null"}) {
    const auto admits = [&](const Schema& types) {
      return std::ranges::any_of(types, [&](const Schema& other) {
        return other == type || (other == "number" && std::string_view(type) == "integer");
      });
    };
    if (admits(first) && admits(second)) common.push_back(type);
  }
  return common;
}

Schema CommonValues(const Schema& first, const Schema& second) {
  std::set<std::string> texts;
  for (const Schema& value : second) texts.insert(value.dump());
  Schema common = Schema::array();
  for (const Schema& value : first) {
    if (texts.contains(value.dump())) common.push_back(value);
  }
  return common;
}

// A schema's additionalProperties also binds the properties that only the other one names.
absl::Status BindOtherProperties(const Schema& closed, Schema& other) {
  if (!closed.contains("additionalProperties") || !other.contains("properties"))
    return absl::OkStatus();
  SPILLWAY_RETURN_IF_ERROR(CheckCopies(other["properties"].size(), closed["additionalProperties"]));
  for (const auto& [name, property] : other["properties"].items()) {
    if (!closed.contains("properties") || !closed["properties"].contains(name)) {
      property = AllOf(property, closed["additionalProperties"]);
    }
  }
  return absl::OkStatus();
}

absl::Status MergeKeyword(const std::string& keyword, Schema& value, const Schema& more,
                          Rigor rigor) {
  if (keyword == "type") {
    value = CommonTypes(value, more);
  } else if (keyword == "enum") {
    value = CommonValues(value, more);
  } else if (keyword == "required") {
    value.insert(value.end(), more.begin(), more.end());
  } else if (keyword == "properties") {
    for (const auto& [name, property] : more.items()) {
      value[name] = value.contains(name) ? AllOf(value[name], property) : property;
    }
  } else if (keyword == "anyOf") {
    SPILLWAY_RETURN_IF_ERROR(CheckCopies(value.size(), more));
    for (Schema& branch : value) branch = AllOf(branch, {{"anyOf", more}});
  } else if (keyword.starts_with("min") || keyword == "exclusiveMinimum") {
    if (more > value) value = more;
  } else if (keyword.starts_with("max") || keyword == "exclusiveMaximum") {
    if (more < value) value = more;
  } else if (value.is_boolean() || (value.is_object() && keyword != "patternProperties")) {
    value = AllOf(value, more);
  } else {
    return CannotEnforce(rigor, fmt::format("two different '{}' for one value", keyword));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MergeKeywords(Schema& keywords, Schema more, Rigor rigor) {
  SPILLWAY_RETURN_IF_ERROR(BindOtherProperties(keywords, more));
  SPILLWAY_RETURN_IF_ERROR(BindOtherProperties(more, keywords));
  for (auto& [keyword, value] : more.get_ref<Schema::object_t&>()) {
    if (!keywords.contains(keyword)) {
      keywords[keyword] = std::move(value);
    } else if (keywords[keyword] != value) {
      SPILLWAY_RETURN_IF_ERROR(MergeKeyword(keyword, keywords[keyword], value, rigor));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckCopies(size_t count, const Schema& schema) {
  if (count * schema.dump().size() <= kMaxGrammarSourceBytes) return absl::OkStatus();
  return InvalidArgument("has a schema that expands to more than {} bytes; simplify it",
                         kMaxGrammarSourceBytes);
}

Schema AllOf(Schema first, Schema second) {
  if (first == false || second == false) return Schema(false);
  return {{"allOf", Schema::array({std::move(first), std::move(second)})}};
}

}  // namespace spillway
