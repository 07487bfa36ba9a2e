#include "engine/text/grammar/schema/value_sets.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "engine/text/grammar/grammar_limits.h"
#include "engine/text/grammar/schema/one_of_solver.h"

namespace spillway {
namespace {

// Sets `has_value`, and removes whatever no finite value can complete. A model that had started
// such a value would be at a dead end.
class Pruner {
 public:
  Pruner(std::vector<ValueSet>& sets, RegexPool& pool) : sets_(sets), pool_(pool) {}

  absl::Status Run(const WorkBudget& budget) {
    // A set mostly refers to later ones, so few rounds are needed.
    for (bool changed = true; changed;) {
      changed = false;
      for (size_t i = sets_.size(); i-- > 0;) {
        if (sets_[i].has_value || !HasValue(sets_[i])) continue;
        sets_[i].has_value = changed = true;
      }
      SPILLWAY_RETURN_IF_ERROR(budget.status());
    }
    if (!sets_[0].has_value) sets_[0].keywords = sets_[SetAtFault()].keywords;
    for (ValueSet& set : sets_) Prune(set);
    return absl::OkStatus();
  }

 private:
  [[nodiscard]] int32_t MaxItems(const ArraySet& arrays) const {
    const auto end = std::ranges::find_if(arrays.prefix, [&](size_t i) { return IsEmpty(i); });
    if (end == arrays.prefix.end() && !IsEmpty(arrays.rest)) return arrays.count.max;
    return std::min<int32_t>(arrays.count.max, end - arrays.prefix.begin());
  }

  [[nodiscard]] bool IsEmpty(size_t set) const { return !sets_[set].has_value; }

  [[nodiscard]] bool HasValue(const ArraySet& arrays) const {
    return arrays.count.min <= MaxItems(arrays);
  }

  bool HasValue(const ObjectSet& objects) {
    const auto is_empty = [&](const auto& property) { return IsEmpty(property.value); };
    if (std::ranges::any_of(objects.required, is_empty)) return false;
    int64_t missing = objects.count.min - std::ssize(objects.required) -
                      std::ssize(objects.optional) +
                      std::ranges::count_if(objects.optional, is_empty);
    for (const auto& [keys, value] : objects.unnamed) {
      if (missing > 0 && !IsEmpty(value)) missing -= pool_.CountStrings(keys, missing);
    }
    return missing <= 0;
  }

  bool HasValue(const ValueSet& set) {
    const auto has_value = [&](const auto& some) { return HasValue(some); };
    return std::ranges::any_of(set.scalars, [](const auto& texts) { return !texts.empty(); }) ||
           std::ranges::any_of(set.arrays, has_value) ||
           std::ranges::any_of(set.objects, has_value);
  }

  void Prune(ValueSet& set) {
    const auto has_none = [&](const auto& some) { return !HasValue(some); };
    const auto is_empty = [&](const auto& property) { return IsEmpty(property.value); };
    std::erase_if(set.arrays, has_none);
    std::erase_if(set.objects, has_none);
    for (ArraySet& arrays : set.arrays) arrays.count.max = MaxItems(arrays);
    for (ObjectSet& objects : set.objects) {
      std::erase_if(objects.optional, is_empty);
      std::erase_if(objects.unnamed, is_empty);
    }
  }

  // Follows required properties and items that have no value, as deep as they go.
  [[nodiscard]] size_t SetAtFault() const {
    const std::set<std::string_view> only_false = {"false"};
    size_t at_fault = 0;
    for (size_t outer = sets_.size(); at_fault != outer;) {
      outer = at_fault;
      const auto suspect = [&](size_t set) {
        if (set > outer && IsEmpty(set) && sets_[set].keywords != only_false) at_fault = set;
      };
      for (const ObjectSet& objects : sets_[outer].objects) {
        for (const auto& [key, value] : objects.required) suspect(value);
      }
      for (const ArraySet& arrays : sets_[outer].arrays) suspect(arrays.rest);
    }
    return at_fault;
  }

  std::vector<ValueSet>& sets_;
  RegexPool& pool_;
};

class ValueSetFinder {
 public:
  ValueSetFinder(SchemaDocument& document, RegexPool& pool, const WorkBudget& budget)
      : document_(document), pool_(pool), budget_(budget), expander_(document, pool, budget) {}

  absl::StatusOr<std::vector<ValueSet>> Run(bool only_objects) {
    // The root gets a set of its own, since `only_objects` does not apply to a reference to it.
    SPILLWAY_ASSIGN_OR_RETURN(wanted_.emplace_back(), expander_.Canonical({{&document_.root()}}));
    std::vector<ValueSet> sets;
    while (sets.size() < wanted_.size()) {
      SPILLWAY_ASSIGN_OR_RETURN(ValueSet set,
                                SetFor(wanted_[sets.size()], only_objects && sets.empty()));
      sets.push_back(std::move(set));
    }
    SPILLWAY_RETURN_IF_ERROR(Pruner(sets, pool_).Run(budget_));
    return sets;
  }

 private:
  // Keys that no schema names, and that match the same `patternProperties`.
  struct KeyClass {
    Regex keys = kAnyString;
    std::set<std::string_view> patterns;
  };

  absl::StatusOr<size_t> IndexOf(const Conditions& conditions) {
    SPILLWAY_ASSIGN_OR_RETURN(const Conditions canonical, expander_.Canonical(conditions));
    const auto [entry, added] = indices_.try_emplace(canonical, wanted_.size());
    if (added) wanted_.push_back(canonical);
    if (std::ssize(wanted_) > kMaxSubschemas) {
      return InvalidArgument("has a schema that expands to more than {} parts; simplify it",
                             kMaxSubschemas);
    }
    SPILLWAY_RETURN_IF_ERROR(budget_.status());
    return entry->second;
  }

  absl::StatusOr<std::set<std::string_view>> KeywordNames(const Conditions& conditions) {
    constexpr size_t kMaxListed = 6;
    std::set<std::string_view> names;
    for (const auto& [schema, negated] : conditions) {
      SPILLWAY_ASSIGN_OR_RETURN(const Keywords* keywords, document_.Read(*schema));
      if (negated) names.insert("oneOf");
      for (const std::string_view name : keywords->names) {
        if (!negated && names.size() < kMaxListed) names.insert(name);
      }
    }
    return names;
  }

  absl::StatusOr<ValueSet> SetFor(const Conditions& conditions, bool only_objects) {
    ValueSet set{.is_everything = conditions.empty()};
    SPILLWAY_ASSIGN_OR_RETURN(set.keywords, KeywordNames(conditions));
    for (const ValueKind kind : kValueKinds) {
      if (only_objects && kind != ValueKind::kObject) continue;
      SPILLWAY_ASSIGN_OR_RETURN(const Branches branches, solver_.Find(conditions, kind));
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
                                IndexOf(branch.OnItem(i, Validation::kStrict)));
    }
    SPILLWAY_ASSIGN_OR_RETURN(arrays.rest, IndexOf(branch.OnItem(size, Validation::kStrict)));
    if (!branch.IsOpen()) arrays.count = arrays.count & Counts{.max = static_cast<int32_t>(size)};
    return arrays;
  }

  // The position at which the schema's text first describes the key. A key that is only required
  // comes after all described ones.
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
                                expander_.OnKey(branch, key, Validation::kStrict));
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
      const auto matches = [&](const std::string& pattern, Validation /*validation*/) {
        return some.patterns.contains(pattern);
      };
      SPILLWAY_ASSIGN_OR_RETURN(const size_t value,
                                IndexOf(branch.OnProperty(nullptr, matches, Validation::kStrict)));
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
    SPILLWAY_ASSIGN_OR_RETURN(const Branches names, solver_.Find(conditions, ValueKind::kString));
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
        ScalarRegexes& scalars = expander_.scalars();
        SPILLWAY_ASSIGN_OR_RETURN(const Regex sure, scalars.Search(pattern, Validation::kStrict));
        SPILLWAY_ASSIGN_OR_RETURN(const Regex maybe, scalars.Search(pattern, Validation::kLenient));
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
  BranchExpander expander_;
  OneOfSolver solver_{document_, pool_, expander_};
  std::deque<Conditions> wanted_;  // by the index of their set
  std::map<Conditions, size_t> indices_;
};

}  // namespace

std::string ValueSet::KeywordList() const {
  std::string list;
  for (const std::string_view name : keywords) {
    list += fmt::format("{}'{}'", list.empty() ? "" : ", ", name);
  }
  return list;
}

absl::StatusOr<std::vector<ValueSet>> FindValueSets(SchemaDocument& document, bool only_objects,
                                                    RegexPool& pool, const WorkBudget& budget) {
  return ValueSetFinder(document, pool, budget).Run(only_objects);
}

}  // namespace spillway
