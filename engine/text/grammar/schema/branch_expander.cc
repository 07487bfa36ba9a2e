#include "engine/text/grammar/schema/branch_expander.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "engine/text/grammar/grammar_limits.h"

namespace spillway {

absl::StatusOr<Conditions> BranchExpander::Canonical(const Conditions& conditions) {
  std::set<Condition> distinct;
  for (auto [schema, negated] : conditions) {
    SPILLWAY_ASSIGN_OR_RETURN(const Keywords* keywords, document_.Read(*schema));
    for (int hops = 0;
         hops < kMaxSchemaDepth && keywords->names.size() == 1 && keywords->all_of.size() == 1;
         ++hops) {
      schema = keywords->all_of[0];
      SPILLWAY_ASSIGN_OR_RETURN(keywords, document_.Read(*schema));
    }
    if (keywords->names.empty()) schema = &document_.anything();
    if (negated || !keywords->names.empty()) distinct.insert({schema, negated});
  }
  return Conditions(distinct.begin(), distinct.end());
}

absl::StatusOr<Conditions> BranchExpander::OnKey(const Branch& object, std::string_view key,
                                                 Validation validation) {
  absl::Status status;
  const auto matches = [&](const std::string& pattern, Validation how) {
    const absl::StatusOr<Regex> keys = scalars_.Search(pattern, how);
    status.Update(keys.status());
    return pool_.Matches(keys.value_or(kEmptySet), key);
  };
  Conditions conditions = object.OnProperty(&key, matches, validation);
  SPILLWAY_RETURN_IF_ERROR(status);
  return conditions;
}

absl::StatusOr<Branches> BranchExpander::NarrowToAll(const Conditions& conditions, ValueKind kind,
                                                     Validation validation) {
  Branches branches = {{.kind = kind}};
  for (const auto& [schema, negated] : conditions) {
    if (!negated) SPILLWAY_RETURN_IF_ERROR(NarrowToAny(branches, {schema}, false, validation, 0));
  }
  // This comes last, so that a scalar's regex is no more complex than its keywords need.
  for (Branch& branch : branches) {
    if (branch.text == kAnyString && IsScalar(kind)) branch.text = scalars_.Any(kind);
  }
  return branches;
}

absl::Status BranchExpander::Narrow(Branch branch, const Schema& schema, Validation validation,
                                    int depth, Branches& found) {
  if (depth > kMaxSchemaDepth) {
    SPILLWAY_RETURN_IF_ERROR(document_.Refuse(InvalidArgument(
        "has a $ref that leads only to itself, or through more than {} others", kMaxSchemaDepth)));
    return Keep(std::move(branch), found);
  }
  SPILLWAY_ASSIGN_OR_RETURN(const Keywords* keywords, document_.Read(schema));
  const ValueKind kind = branch.kind;
  if ((keywords->kinds & BitOf(kind)) == 0) return budget_.status();
  branch.typed = branch.typed || keywords->kinds != ~0U;
  branch.implied_kinds |= keywords->implied_kinds;
  if (IsScalar(kind)) {
    SPILLWAY_ASSIGN_OR_RETURN(const Regex text, scalars_.Admitted(*keywords, kind, validation));
    branch.text = pool_.And({branch.text, text});
  } else if (kind == ValueKind::kArray) {
    branch.count = branch.count & keywords->item_count;
  } else {
    branch.count = branch.count & keywords->property_count;
    branch.required.insert(keywords->required.begin(), keywords->required.end());
  }

  const size_t first_nested = branch.parts.size();
  Branches branches;
  SPILLWAY_RETURN_IF_ERROR(Keep(std::move(branch), branches));
  const auto narrow = [&](const Schemas& options, bool only_one) {
    return NarrowToAny(branches, options, only_one, validation, depth + 1);
  };
  for (const Schema* part : keywords->all_of) SPILLWAY_RETURN_IF_ERROR(narrow({part}, false));
  if (!keywords->any_of.empty()) SPILLWAY_RETURN_IF_ERROR(narrow(keywords->any_of, false));
  if (!keywords->one_of.empty()) SPILLWAY_RETURN_IF_ERROR(narrow(keywords->one_of, true));
  for (Branch& narrowed : branches) {
    if (!IsScalar(kind) && (keywords->implied_kinds & BitOf(kind)) != 0) {
      narrowed.parts.push_back({keywords, first_nested});
    }
  }
  for (const Schemas& values : keywords->enums) {
    if (!IsScalar(kind)) SPILLWAY_RETURN_IF_ERROR(narrow(SchemasOfValues(values, kind), false));
  }
  for (Branch& narrowed : branches) SPILLWAY_RETURN_IF_ERROR(Keep(std::move(narrowed), found));
  return absl::OkStatus();
}

absl::Status BranchExpander::NarrowToAny(Branches& branches, const Schemas& options, bool only_one,
                                         Validation validation, int depth) {
  for (const Branch& branch : std::exchange(branches, {})) {
    for (const Schema* option : options) {
      const size_t first = branches.size();
      SPILLWAY_RETURN_IF_ERROR(Narrow(branch, *option, validation, depth, branches));
      if (!only_one || validation == Validation::kLenient) continue;
      for (size_t i = first; i < branches.size(); ++i) {
        std::ranges::remove_copy(options, std::back_inserter(branches[i].to_exclude), option);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status BranchExpander::Keep(Branch branch, Branches& found) {
  const auto min = std::max<int64_t>(branch.count.min, std::ssize(branch.required));
  if (min <= branch.count.max && !pool_.IsEmpty(branch.text)) found.push_back(std::move(branch));
  if (std::ssize(found) > kMaxSubschemas) {
    return InvalidArgument(
        "has a schema whose 'anyOf' or 'oneOf' expands to more than {} parts; simplify it",
        kMaxSubschemas);
  }
  return budget_.status();
}

Schemas BranchExpander::SchemasOfValues(const Schemas& values, ValueKind kind) {
  Schemas schemas;
  for (const Schema* value : values) {
    if (KindOf(*value) == kind) schemas.push_back(&document_.SchemaOfValue(*value));
  }
  return schemas;
}

}  // namespace spillway
