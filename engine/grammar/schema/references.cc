#include "engine/grammar/schema/references.h"

#include <algorithm>
#include <charconv>
#include <vector>

#include "engine/grammar/ascii_excerpt.h"

namespace spillway {
namespace {

constexpr std::string_view kDefinitionPrefix = "#/$defs/";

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

bool HasFiniteValue(const Schema& schema, const std::vector<bool>& finite) {
  const auto is_finite = [&](const Schema& part) { return HasFiniteValue(part, finite); };
  if (schema.is_boolean()) return schema.get<bool>();
  if (schema.contains("$ref")) return finite[DefinitionOf(schema)];
  if (schema.contains("anyOf")) return std::ranges::any_of(schema["anyOf"], is_finite);
  if (schema.contains("required")) {
    return std::ranges::all_of(schema["required"], [&](const Schema& name) {
      return is_finite(schema["properties"][name.get<std::string>()]);
    });
  }
  const size_t least = schema.value("minItems", 0);
  const size_t listed = schema.contains("prefixItems") ? schema["prefixItems"].size() : 0;
  for (size_t i = 0; i < std::min(least, listed); ++i) {
    if (!is_finite(schema["prefixItems"][i])) return false;
  }
  return least <= listed || is_finite(schema["items"]);
}

}  // namespace

absl::StatusOr<const Schema*> FollowReference(const Schema& root, const std::string& reference) {
  const auto dangling = [&] {
    return InvalidArgument("has a schema with the $ref '{}', which is not a path within it",
                           AsciiExcerpt(reference));
  };
  if (!reference.starts_with('#')) return dangling();
  try {
    return &root.at(Schema::json_pointer(PercentDecoded(reference.substr(1))));
  } catch (const Schema::exception&) {
    return dangling();
  }
}

absl::Status CheckFinite(const Schema& definitions, const WorkBudget& budget) {
  std::vector<bool> finite(definitions.size());
  for (size_t left = finite.size(); left > 0;) {
    const size_t before = left;
    for (size_t i = finite.size(); i-- > 0;) {
      if (finite[i] || !HasFiniteValue(definitions[i], finite)) continue;
      finite[i] = true;
      --left;
    }
    if (left == before) {
      return InvalidArgument("has a schema with a part that no finite value satisfies");
    }
    SPILLWAY_RETURN_IF_ERROR(budget.status());
  }
  return absl::OkStatus();
}

Schema ReferenceTo(size_t definition) {
  return {{"$ref", fmt::format("{}{}", kDefinitionPrefix, definition)}};
}

size_t DefinitionOf(const Schema& reference) {
  return std::stoul(reference["$ref"].get<std::string>().substr(kDefinitionPrefix.size()));
}

}  // namespace spillway
