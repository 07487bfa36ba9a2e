#include "engine/text/grammar/schema/branch_finder.h"

#include <algorithm>
#include <utility>

#include "engine/text/grammar/grammar_limits.h"

namespace spillway {

absl::StatusOr<Conditions> BranchFinder::Canonical(const Conditions& conditions) {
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

absl::StatusOr<Branches> BranchFinder::Find(const Conditions& conditions, ValueKind kind) {
  SPILLWAY_ASSIGN_OR_RETURN(Branches narrowed, NarrowToAll(conditions, kind, Reading::kStrict));
  // Exclusion comes last, since it depends on all that a branch lists.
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

absl::StatusOr<Conditions> BranchFinder::OnKey(const Branch& object, std::string_view key,
                                               Reading reading) {
  absl::Status status;
  const auto matches = [&](const std::string& pattern, Reading how) {
    const absl::StatusOr<Regex> keys = scalars_.Search(pattern, how);
    status.Update(keys.status());
    return pool_.Matches(keys.value_or(kNoText), key);
  };
  Conditions conditions = object.OnProperty(&key, matches, reading);
  SPILLWAY_RETURN_IF_ERROR(status);
  return conditions;
}

absl::StatusOr<Branches> BranchFinder::NarrowToAll(const Conditions& conditions, ValueKind kind,
                                                   Reading reading) {
  Branches branches = {{.kind = kind}};
  for (const auto& [schema, negated] : conditions) {
    if (!negated) SPILLWAY_RETURN_IF_ERROR(NarrowToAny(branches, {schema}, false, reading, 0));
  }
  // Left until here, so that a scalar's regex is no more than its keywords need.
  for (Branch& branch : branches) {
    if (branch.text == kAnyText && IsScalar(kind)) branch.text = scalars_.Any(kind);
  }
  return branches;
}

absl::Status BranchFinder::Narrow(Branch branch, const Schema& schema, Reading reading, int depth,
                                  Branches& found) {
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
    SPILLWAY_ASSIGN_OR_RETURN(const Regex text, scalars_.Admitted(*keywords, kind, reading));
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
    return NarrowToAny(branches, options, only_one, reading, depth + 1);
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

absl::Status BranchFinder::NarrowToAny(Branches& branches, const Schemas& options, bool only_one,
                                       Reading reading, int depth) {
  for (const Branch& branch : std::exchange(branches, {})) {
    for (const Schema* option : options) {
      const size_t first = branches.size();
      SPILLWAY_RETURN_IF_ERROR(Narrow(branch, *option, reading, depth, branches));
      if (!only_one || reading == Reading::kGenerous) continue;
      for (size_t i = first; i < branches.size(); ++i) {
        std::ranges::remove_copy(options, std::back_inserter(branches[i].to_exclude), option);
      }
    }
  }
  return absl::OkStatus();
}

absl::Status BranchFinder::Keep(Branch branch, Branches& found) {
  const auto least = std::max<int64_t>(branch.count.least, std::ssize(branch.required));
  if (least <= branch.count.most && !pool_.IsEmpty(branch.text)) found.push_back(std::move(branch));
  if (std::ssize(found) > kMaxSubschemas) {
    return InvalidArgument(
        "has a schema whose 'anyOf' or 'oneOf' expands to more than {} parts; simplify it",
        kMaxSubschemas);
  }
  return budget_.status();
}

Schemas BranchFinder::SchemasOfValues(const Schemas& values, ValueKind kind) {
  Schemas schemas;
  for (const Schema* value : values) {
    if (KindOf(*value) == kind) schemas.push_back(&document_.SchemaOfValue(*value));
  }
  return schemas;
}

}  // namespace spillway
