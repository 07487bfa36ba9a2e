#include "engine/text/grammar/schema/one_of_solver.h"

#include <algorithm>

#include "engine/text/grammar/grammar_limits.h"

namespace spillway {
namespace {

// This is deep enough for a tagged union whose tag is inside a property.
constexpr int kOverlapLevels = 2;

absl::Status RefuseOverlap(const SchemaDocument& document, std::string_view keyword) {
  return document.CannotEnforce(fmt::format("a 'oneOf' whose branches overlap in '{}'", keyword));
}

}  // namespace

absl::StatusOr<Branches> OneOfSolver::Find(const Conditions& conditions, ValueKind kind) {
  SPILLWAY_ASSIGN_OR_RETURN(Branches narrowed,
                            expander_.NarrowToAll(conditions, kind, Validation::kStrict));
  // Exclusion comes last, since it depends on all the keys and items that a branch lists.
  Branches found;
  for (Branch& branch : narrowed) {
    Schemas schemas = std::exchange(branch.to_exclude, {});
    for (const auto& [schema, negated] : conditions) {
      if (negated) schemas.push_back(schema);
    }
    SPILLWAY_RETURN_IF_ERROR(ExcludeAll(branch, schemas, 0, found));
  }
  return found;
}

absl::Status OneOfSolver::ExcludeAll(const Branch& branch, const Schemas& schemas, int depth,
                                     Branches& found) {
  Branches branches = {branch};
  for (const Schema* schema : schemas) {
    for (const Branch& left : std::exchange(branches, {})) {
      SPILLWAY_RETURN_IF_ERROR(Exclude(left, *schema, depth, branches));
    }
  }
  for (Branch& left : branches) SPILLWAY_RETURN_IF_ERROR(expander_.Keep(std::move(left), found));
  return absl::OkStatus();
}

absl::Status OneOfSolver::Exclude(const Branch& branch, const Schema& schema, int depth,
                                  Branches& found) {
  SPILLWAY_ASSIGN_OR_RETURN(const bool overlaps, MaySatisfy(branch, schema, depth));
  if (!overlaps || depth > kMaxSchemaDepth) return expander_.Keep(branch, found);
  SPILLWAY_ASSIGN_OR_RETURN(const Keywords* keywords, document_.Read(schema));
  const ValueKind kind = branch.kind;
  if (IsScalar(kind)) {
    Branch failing = branch;
    SPILLWAY_ASSIGN_OR_RETURN(const Regex rejected, expander_.scalars().Rejected(*keywords, kind));
    failing.text = pool_.And({branch.text, rejected});
    SPILLWAY_RETURN_IF_ERROR(expander_.Keep(std::move(failing), found));
  } else if (kind == ValueKind::kArray) {
    SPILLWAY_RETURN_IF_ERROR(FailItems(branch, *keywords, found));
  } else {
    // A branch that never writes a key that the schema requires fails it already.
    for (const std::string_view key : keywords->required) {
      if (branch.Names(key) || branch.IsOpen()) continue;
      return OmitKey(branch, key, found);
    }
    SPILLWAY_RETURN_IF_ERROR(FailProperties(branch, *keywords, found));
  }
  for (const Schemas& values : keywords->enums) {
    if (IsScalar(kind)) break;
    SPILLWAY_RETURN_IF_ERROR(
        ExcludeAll(branch, expander_.SchemasOfValues(values, kind), depth + 1, found));
  }
  for (const Schema* part : keywords->all_of) {
    SPILLWAY_RETURN_IF_ERROR(Exclude(branch, *part, depth + 1, found));
  }
  if (!keywords->any_of.empty()) {
    SPILLWAY_RETURN_IF_ERROR(ExcludeAll(branch, keywords->any_of, depth + 1, found));
  }
  if (keywords->one_of.empty()) return absl::OkStatus();
  return FailOneOf(branch, keywords->one_of, depth + 1, found);
}

// A value fails a `oneOf` by satisfying none of its options, or two of them.
absl::Status OneOfSolver::FailOneOf(const Branch& branch, const Schemas& options, int depth,
                                    Branches& found) {
  SPILLWAY_RETURN_IF_ERROR(ExcludeAll(branch, options, depth, found));
  for (auto first = options.begin(); first != options.end(); ++first) {
    Branches both = {branch};
    for (const Schemas& some : {Schemas{*first}, Schemas(first + 1, options.end())}) {
      SPILLWAY_RETURN_IF_ERROR(
          expander_.NarrowToAny(both, some, false, Validation::kStrict, depth));
    }
    for (Branch& twice : both) {
      SPILLWAY_ASSIGN_OR_RETURN(const bool possible, MayHaveValue(twice, kOverlapLevels));
      const Schemas others = std::exchange(twice.to_exclude, {});
      if (possible) SPILLWAY_RETURN_IF_ERROR(ExcludeAll(twice, others, depth, found));
    }
  }
  return absl::OkStatus();
}

absl::Status OneOfSolver::OmitKey(Branch branch, std::string_view key, Branches& found) {
  branch.on_properties.emplace(key, Condition{&document_.anything(), true});
  return expander_.Keep(std::move(branch), found);
}

absl::Status OneOfSolver::FailCounts(const Branch& branch, Counts counts, Branches& found) {
  Branch fewer = branch;
  fewer.count = branch.count & Counts{.max = counts.min - 1};
  SPILLWAY_RETURN_IF_ERROR(expander_.Keep(std::move(fewer), found));
  if (counts.max == kUnbounded) return absl::OkStatus();
  Branch more = branch;
  more.count = branch.count & Counts{.min = counts.max + 1};
  return expander_.Keep(std::move(more), found);
}

absl::Status OneOfSolver::FailItems(const Branch& branch, const Keywords& keywords,
                                    Branches& found) {
  SPILLWAY_RETURN_IF_ERROR(FailCounts(branch, keywords.item_count, found));
  if (keywords.unevaluated_items != nullptr) {
    SPILLWAY_RETURN_IF_ERROR(RefuseOverlap(document_, "unevaluatedItems"));
    return expander_.Keep(branch, found);
  }
  const Schemas& prefix = keywords.prefix_items;
  const auto last = static_cast<int32_t>(std::max(branch.PrefixSize(), prefix.size()));
  for (int32_t index = 0; index <= last && index < branch.count.max; ++index) {
    const Schema* schema = index < std::ssize(prefix) ? prefix[index] : keywords.items;
    Conditions conditions = branch.OnItem(index, Validation::kStrict);
    SPILLWAY_ASSIGN_OR_RETURN(const bool never_fails, Implies(conditions, schema));
    if (never_fails) continue;
    if (index == last && index + 1 < branch.count.max) {
      // The first of the remaining items can stand for them only if all of them fail.
      conditions.push_back({schema});
      SPILLWAY_ASSIGN_OR_RETURN(const bool may_pass, MayBeMet(conditions, kOverlapLevels));
      if (may_pass) SPILLWAY_RETURN_IF_ERROR(RefuseOverlap(document_, "items"));
    }
    Branch failing = branch;
    failing.count = branch.count & Counts{.min = index + 1};
    failing.on_items.emplace(index, Condition{schema, true});
    SPILLWAY_RETURN_IF_ERROR(expander_.Keep(std::move(failing), found));
  }
  return absl::OkStatus();
}

absl::Status OneOfSolver::FailProperties(const Branch& branch, const Keywords& keywords,
                                         Branches& found) {
  SPILLWAY_RETURN_IF_ERROR(FailCounts(branch, keywords.property_count, found));
  for (const std::string_view key : keywords.required) {
    if (!branch.required.contains(key)) SPILLWAY_RETURN_IF_ERROR(OmitKey(branch, key, found));
  }

  // These grammars cannot demand that some one of many unnamed keys has a failing value.
  const bool has_unnamed_keys =
      branch.IsOpen() || std::ranges::any_of(branch.parts, [](const Branch::Part& part) {
        return part.keywords->pattern_properties != nullptr;
      });
  SPILLWAY_ASSIGN_OR_RETURN(const bool takes_all, Implies({}, keywords.additional_properties));
  for (const auto& [name, unsure] :
       {std::pair("additionalProperties", has_unnamed_keys && !takes_all),
        std::pair("patternProperties", has_unnamed_keys && keywords.pattern_properties != nullptr),
        std::pair("propertyNames", keywords.property_names != nullptr),
        std::pair("unevaluatedProperties", keywords.unevaluated_properties != nullptr)}) {
    if (!unsure) continue;
    SPILLWAY_RETURN_IF_ERROR(RefuseOverlap(document_, name));
    return expander_.Keep(branch, found);
  }

  const Branch other{.kind = ValueKind::kObject, .parts = {{&keywords}}};
  std::set<std::string_view> keys = branch.NamedKeys();
  if (has_unnamed_keys) keys.merge(other.NamedKeys());
  for (const std::string_view key : keys) {
    SPILLWAY_ASSIGN_OR_RETURN(const Conditions own,
                              expander_.OnKey(branch, key, Validation::kStrict));
    SPILLWAY_ASSIGN_OR_RETURN(const Conditions others,
                              expander_.OnKey(other, key, Validation::kLenient));
    for (const Condition& condition : others) {
      SPILLWAY_ASSIGN_OR_RETURN(const bool never_fails, Implies(own, condition.schema));
      if (never_fails) continue;
      Branch failing = branch;
      failing.required.insert(key);
      failing.on_properties.emplace(key, Condition{condition.schema, true});
      SPILLWAY_RETURN_IF_ERROR(expander_.Keep(std::move(failing), found));
    }
  }
  return absl::OkStatus();
}

// Returns true only if the conditions plainly imply the schema, which may be null.
absl::StatusOr<bool> OneOfSolver::Implies(const Conditions& conditions, const Schema* schema) {
  if (schema == nullptr) return true;
  SPILLWAY_ASSIGN_OR_RETURN(const Conditions wanted, expander_.Canonical({{schema}}));
  SPILLWAY_ASSIGN_OR_RETURN(const Conditions given, expander_.Canonical(conditions));
  return wanted.empty() || std::ranges::any_of(given, [&](const Condition& condition) {
           if (condition.negated) return condition.schema == &document_.anything();
           return *condition.schema == *wanted[0].schema;
         });
}

absl::StatusOr<bool> OneOfSolver::MaySatisfy(const Branch& branch, const Schema& schema,
                                             int depth) {
  Branches both;
  SPILLWAY_RETURN_IF_ERROR(expander_.Narrow(branch, schema, Validation::kLenient, depth, both));
  for (const Branch& shared : both) {
    SPILLWAY_ASSIGN_OR_RETURN(const bool possible, MayHaveValue(shared, kOverlapLevels));
    if (possible) return true;
  }
  return false;
}

absl::StatusOr<bool> OneOfSolver::MayHaveValue(const Branch& branch, int levels) {
  if (levels == 0) return true;
  std::vector<Conditions> members;
  for (const std::string_view key : branch.required) {
    SPILLWAY_ASSIGN_OR_RETURN(members.emplace_back(),
                              expander_.OnKey(branch, key, Validation::kLenient));
  }
  if (branch.kind == ValueKind::kArray) {
    const size_t count = std::min<size_t>(branch.count.min, branch.PrefixSize() + 1);
    for (size_t i = 0; i < count; ++i) members.push_back(branch.OnItem(i, Validation::kLenient));
  }
  // A union's tag is checked first, as the cheapest member and the likeliest to decide.
  std::ranges::stable_partition(members, [](const Conditions& conditions) {
    return std::ranges::any_of(conditions, [](const Condition& condition) {
      return condition.schema->contains("const") || condition.schema->contains("enum");
    });
  });
  for (const Conditions& conditions : members) {
    SPILLWAY_ASSIGN_OR_RETURN(const bool possible, MayBeMet(conditions, levels - 1));
    if (!possible) return false;
  }
  return true;
}

absl::StatusOr<bool> OneOfSolver::MayBeMet(const Conditions& conditions, int levels) {
  SPILLWAY_ASSIGN_OR_RETURN(const Conditions canonical, expander_.Canonical(conditions));
  const Condition absent{&document_.anything(), true};
  if (std::ranges::find(canonical, absent) != canonical.end()) return false;
  const auto [known, added] = may_be_met_.try_emplace({canonical, levels}, true);
  if (!added) return known->second;
  for (const ValueKind kind : kValueKinds) {
    SPILLWAY_ASSIGN_OR_RETURN(const Branches branches,
                              expander_.NarrowToAll(canonical, kind, Validation::kLenient));
    for (const Branch& branch : branches) {
      SPILLWAY_ASSIGN_OR_RETURN(const bool possible, MayHaveValue(branch, levels));
      if (possible) return true;
    }
  }
  return known->second = false;
}

}  // namespace spillway
