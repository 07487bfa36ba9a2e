#include "engine/text/grammar/schema/value_sets.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <utility>

#include "engine/text/grammar/grammar_limits.h"
#include "engine/text/grammar/schema/branch_finder.h"
#include "engine/text/grammar/schema/prune.h"

namespace spillway {
namespace {

class ValueSetFinder {
 public:
  ValueSetFinder(SchemaDocument& document, RegexPool& pool, const WorkBudget& budget)
      : document_(document), pool_(pool), budget_(budget), finder_(document, pool, budget) {}

  absl::StatusOr<std::vector<ValueSet>> Run(bool only_objects) {
    // The root gets a set of its own, since a reference to it admits more than objects.
    SPILLWAY_ASSIGN_OR_RETURN(wanted_.emplace_back(), finder_.Canonical({{&document_.root()}}));
    std::vector<ValueSet> sets;
    while (sets.size() < wanted_.size()) {
      SPILLWAY_ASSIGN_OR_RETURN(ValueSet set,
                                SetFor(wanted_[sets.size()], only_objects && sets.empty()));
      sets.push_back(std::move(set));
    }
    SPILLWAY_RETURN_IF_ERROR(PruneValueSets(sets, pool_, budget_));
    return sets;
  }

 private:
  // Keys that no schema names, and that have matches for the same patterns.
  struct KeyClass {
    Regex keys = kAnyText;
    std::set<std::string_view> patterns;
  };

  absl::StatusOr<size_t> IndexOf(const Conditions& conditions) {
    SPILLWAY_ASSIGN_OR_RETURN(const Conditions canonical, finder_.Canonical(conditions));
    const auto [entry, added] = indices_.try_emplace(canonical, wanted_.size());
    if (added) wanted_.push_back(canonical);
    if (std::ssize(wanted_) > kMaxSubschemas) {
      return InvalidArgument("has a schema that expands to more than {} parts; simplify it",
                             kMaxSubschemas);
    }
    SPILLWAY_RETURN_IF_ERROR(budget_.status());
    return entry->second;
  }

  absl::StatusOr<std::string> KeywordList(const Conditions& conditions) {
    constexpr size_t kMostListed = 6;
    std::set<std::string_view> names;
    for (const auto& [schema, negated] : conditions) {
      SPILLWAY_ASSIGN_OR_RETURN(const Keywords* keywords, document_.Read(*schema));
      if (negated) names.insert("oneOf");
      for (const std::string_view name : keywords->names) {
        if (!negated && names.size() < kMostListed) names.insert(name);
      }
    }
    std::string list;
    for (const std::string_view name : names) {
      list += fmt::format("{}'{}'", list.empty() ? "" : ", ", name);
    }
    return list;
  }

  absl::StatusOr<ValueSet> SetFor(const Conditions& conditions, bool only_objects) {
    ValueSet set{.is_everything = conditions.empty()};
    SPILLWAY_ASSIGN_OR_RETURN(set.keywords, KeywordList(conditions));
    for (const ValueKind kind : kValueKinds) {
      if (only_objects && kind != ValueKind::kObject) continue;
      SPILLWAY_ASSIGN_OR_RETURN(const Branches branches, finder_.Find(conditions, kind));
      for (const Branch& branch : branches) {
        // Without a `type`, a schema is taken to want the kinds that its keywords are about.
        const bool implied = branch.implied_kinds == 0 || (branch.implied_kinds & BitOf(kind)) != 0;
        if (!branch.typed && !implied && !only_objects) continue;
        if (IsScalar(kind)) {
          set.scalars[static_cast<int>(kind)].push_back(branch.text);
        } else if (kind == ValueKind::kArray) {
          SPILLWAY_ASSIGN_OR_RETURN(set.arrays.emplace_back(), ArraysOf(branch));
        } else {
          SPILLWAY_ASSIGN_OR_RETURN(set.objects.emplace_back(), ObjectsOf(branch));
        }
      }
    }
    return set;
  }

  absl::StatusOr<ArraySet> ArraysOf(const Branch& branch) {
    ArraySet arrays{.count = branch.count};
    const size_t size = branch.PrefixSize();
    for (size_t i = 0; i < size; ++i) {
      SPILLWAY_ASSIGN_OR_RETURN(arrays.prefix.emplace_back(),
                                IndexOf(branch.OnItem(i, Reading::kStrict)));
    }
    SPILLWAY_ASSIGN_OR_RETURN(arrays.rest, IndexOf(branch.OnItem(size, Reading::kStrict)));
    if (!branch.IsOpen()) arrays.count = arrays.count & Counts{.most = static_cast<int32_t>(size)};
    return arrays;
  }

  // Where the text first describes it. A key that is only required comes after all that it
  // describes.
  [[nodiscard]] size_t PositionOfKey(const Branch& branch, std::string_view key) const {
    size_t first = SIZE_MAX;
    for (const Branch::Part& part : branch.parts) {
      const Schema* properties = part.keywords->properties;
      if (properties == nullptr || !properties->contains(key)) continue;
      first = std::min(first, document_.PositionOf(properties->at(key)));
    }
    return first;
  }

  absl::StatusOr<ObjectSet> ObjectsOf(const Branch& branch) {
    ObjectSet objects{.count = branch.count};
    SPILLWAY_ASSIGN_OR_RETURN(const Regex allowed, AllowedKeys(branch));
    const std::set<std::string_view> named = branch.NamedKeys();
    for (const std::string_view key : named) {
      SPILLWAY_ASSIGN_OR_RETURN(Conditions conditions,
                                finder_.OnKey(branch, key, Reading::kStrict));
      if (!pool_.Matches(allowed, key)) conditions = {{&document_.anything(), true}};
      SPILLWAY_ASSIGN_OR_RETURN(const size_t value, IndexOf(conditions));
      (branch.required.contains(key) ? objects.required : objects.optional).push_back({key, value});
    }
    std::ranges::stable_sort(objects.required, {}, [&](const ObjectSet::Property& property) {
      return PositionOfKey(branch, property.key);
    });
    objects.ordered =
        !objects.required.empty() && PositionOfKey(branch, objects.required[0].key) != SIZE_MAX;

    SPILLWAY_ASSIGN_OR_RETURN(const std::vector<KeyClass> classes, KeyClasses(branch, allowed));
    if (classes.empty()) return objects;
    std::vector<Regex> literals;
    literals.reserve(named.size());
    for (const std::string_view key : named) literals.push_back(pool_.Literal(key));
    const Regex not_named = pool_.Not(pool_.Or(literals));
    for (const KeyClass& some : classes) {
      const auto matches = [&](const std::string& pattern, Reading /*reading*/) {
        return some.patterns.contains(pattern);
      };
      SPILLWAY_ASSIGN_OR_RETURN(const size_t value,
                                IndexOf(branch.OnProperty(nullptr, matches, Reading::kStrict)));
      const Regex keys = pool_.And({some.keys, not_named});
      if (!pool_.IsEmpty(keys)) objects.unnamed.push_back({keys, value});
    }
    return objects;
  }

  absl::StatusOr<Regex> AllowedKeys(const Branch& branch) {
    Conditions conditions;
    for (const auto& [keywords, first_nested] : branch.parts) {
      if (keywords->property_names != nullptr) conditions.push_back({keywords->property_names});
    }
    SPILLWAY_ASSIGN_OR_RETURN(const Branches names, finder_.Find(conditions, ValueKind::kString));
    std::vector<Regex> texts;
    for (const Branch& some : names) texts.push_back(some.text);
    return pool_.Or(texts);
  }

  absl::StatusOr<std::vector<KeyClass>> KeyClasses(const Branch& branch, Regex allowed) {
    std::vector<KeyClass> classes = {{.keys = allowed}};
    for (const auto& [keywords, first_nested] : branch.parts) {
      if (keywords->pattern_properties == nullptr) continue;
      for (const auto& [pattern, schema] :
           keywords->pattern_properties->get_ref<const Schema::object_t&>()) {
        ScalarRegexes& scalars = finder_.scalars();
        SPILLWAY_ASSIGN_OR_RETURN(const Regex sure, scalars.Search(pattern, Reading::kStrict));
        SPILLWAY_ASSIGN_OR_RETURN(const Regex maybe, scalars.Search(pattern, Reading::kGenerous));
        for (KeyClass& some : std::exchange(classes, {})) {
          const Regex outside = pool_.And({some.keys, pool_.Not(maybe)});
          if (!pool_.IsEmpty(outside)) classes.push_back({outside, some.patterns});
          some.keys = pool_.And({some.keys, sure});
          some.patterns.insert(pattern);
          if (!pool_.IsEmpty(some.keys)) classes.push_back(std::move(some));
          SPILLWAY_RETURN_IF_ERROR(budget_.status());
        }
      }
    }
    if (!branch.IsOpen()) {
      std::erase_if(classes, [](const KeyClass& some) { return some.patterns.empty(); });
    }
    return classes;
  }

  SchemaDocument& document_;
  RegexPool& pool_;
  const WorkBudget& budget_;
  BranchFinder finder_;
  std::deque<Conditions> wanted_;  // by the index of their set
  std::map<Conditions, size_t> indices_;
};

}  // namespace

absl::StatusOr<std::vector<ValueSet>> FindValueSets(SchemaDocument& document, bool only_objects,
                                                    RegexPool& pool, const WorkBudget& budget) {
  return ValueSetFinder(document, pool, budget).Run(only_objects);
}

}  // namespace spillway
