#include "engine/text/grammar/schema/branch.h"

#include <algorithm>

namespace spillway {
namespace {

// `describe` adds one schema's conditions on an item or a property, and returns whether it had any.
// If neither that schema nor one nested in it had, its `unevaluated` keyword applies.
template <typename Describe>
Conditions GatherConditions(const std::vector<Branch::Part>& parts,
                            const Schema* Keywords::* unevaluated, Validation validation,
                            Describe describe) {
  Conditions conditions;
  size_t evaluated_before = 0;  // one past the last part that had a condition
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto& [keywords, first_nested] = parts[i];
    if (describe(*keywords, conditions)) evaluated_before = i + 1;
    if (keywords->*unevaluated == nullptr) continue;
    // Another branch of an `anyOf` might have evaluated it.
    if (evaluated_before <= first_nested && validation == Validation::kStrict) {
      conditions.push_back({keywords->*unevaluated});
    }
    evaluated_before = i + 1;
  }
  return conditions;
}

}  // namespace

Conditions Branch::OnItem(size_t index, Validation validation) const {
  const auto describe = [&](const Keywords& keywords, Conditions& conditions) {
    const Schemas& prefix = keywords.prefix_items;
    const Schema* schema = index < prefix.size() ? prefix[index] : keywords.items;
    if (schema != nullptr) conditions.push_back({schema});
    return schema != nullptr;
  };
  Conditions conditions =
      GatherConditions(parts, &Keywords::unevaluated_items, validation, describe);
  for (auto [entry, end] = on_items.equal_range(index); entry != end; ++entry) {
    conditions.push_back(entry->second);
  }
  return conditions;
}

Conditions Branch::OnProperty(const std::string_view* key, const KeyMatcher& matches,
                              Validation validation) const {
  const Validation opposite =
      validation == Validation::kStrict ? Validation::kLenient : Validation::kStrict;
  const auto describe = [&](const Keywords& keywords, Conditions& conditions) {
    bool described =
        key != nullptr && keywords.properties != nullptr && keywords.properties->contains(*key);
    if (described) conditions.push_back({&*keywords.properties->find(*key)});
    if (keywords.pattern_properties != nullptr) {
      for (const auto& [pattern, schema] :
           keywords.pattern_properties->get_ref<const Schema::object_t&>()) {
        if (matches(pattern, opposite)) conditions.push_back({&schema});
        described = described || matches(pattern, validation);
      }
    }
    if (described || keywords.additional_properties == nullptr) return described;
    conditions.push_back({keywords.additional_properties});
    return true;
  };
  Conditions conditions =
      GatherConditions(parts, &Keywords::unevaluated_properties, validation, describe);
  if (key == nullptr) return conditions;
  for (auto [entry, end] = on_properties.equal_range(*key); entry != end; ++entry) {
    conditions.push_back(entry->second);
  }
  return conditions;
}

size_t Branch::PrefixSize() const {
  size_t size = on_items.empty() ? 0 : on_items.rbegin()->first + 1;
  for (const Part& part : parts) size = std::max(size, part.keywords->prefix_items.size());
  return size;
}

std::set<std::string_view> Branch::NamedKeys() const {
  std::set<std::string_view> keys = required;
  for (const auto& [key, condition] : on_properties) keys.insert(key);
  for (const Part& part : parts) {
    if (part.keywords->properties == nullptr) continue;
    for (const auto& [key, schema] :
         part.keywords->properties->get_ref<const Schema::object_t&>()) {
      keys.insert(key);
    }
  }
  return keys;
}

bool Branch::Names(std::string_view key) const {
  return required.contains(key) || std::ranges::any_of(parts, [&](const Part& part) {
           return part.keywords->properties != nullptr && part.keywords->properties->contains(key);
         });
}

bool Branch::IsOpen() const {
  bool lists = false;
  bool has_patterns = false;
  for (const auto& [keywords, first_nested] : parts) {
    const bool array = kind == ValueKind::kArray;
    for (const Schema* others :
         {array ? keywords->items : keywords->additional_properties,
          array ? keywords->unevaluated_items : keywords->unevaluated_properties}) {
      if (others != nullptr && *others != false) return true;
    }
    lists = lists || (array ? !keywords->prefix_items.empty() : keywords->properties != nullptr);
    has_patterns = has_patterns || (!array && keywords->pattern_properties != nullptr);
  }
  if (has_patterns) return false;
  if (!lists || count.min == 0) return !lists;
  return std::cmp_greater(count.min, kind == ValueKind::kArray ? PrefixSize() : NamedKeys().size());
}

}  // namespace spillway
