#pragma once

// Expands `allOf`, `anyOf`, `oneOf`, `$ref` and `enum` for one value into a list of branches, which
// is their disjunctive normal form. The value's items and properties are left as conditions and are
// not expanded, so the work ends even for a recursive schema.

#include <string_view>

#include "engine/text/grammar/schema/branch.h"
#include "engine/text/grammar/schema/scalars.h"

namespace spillway {

// It treats `oneOf` as `anyOf`, and notes the other options in Branch::to_exclude for OneOfSolver.
class BranchExpander {
 public:
  BranchExpander(SchemaDocument& document, RegexPool& pool, const WorkBudget& budget)
      : document_(document), pool_(pool), budget_(budget), scalars_(document, pool) {}

  // Gives equal results for conditions that differ only in order, duplicates, empty schemas and
  // schemas that are nothing but a reference.
  absl::StatusOr<Conditions> Canonical(const Conditions& conditions);
  // The conditions on the value of one of the object's keys.
  absl::StatusOr<Conditions> OnKey(const Branch& object, std::string_view key,
                                   Validation validation);

  // The branches of one kind that satisfy all the conditions, ignoring the negated ones.
  absl::StatusOr<Branches> NarrowToAll(const Conditions& conditions, ValueKind kind,
                                       Validation validation);
  // Adds to `found` the parts of `branch` that also satisfy the schema.
  absl::Status Narrow(Branch branch, const Schema& schema, Validation validation, int depth,
                      Branches& found);
  // Replaces `branches` by their parts that satisfy an option. `only_one` is for `oneOf`.
  absl::Status NarrowToAny(Branches& branches, const Schemas& options, bool only_one,
                           Validation validation, int depth);
  // Adds the branch to `found`, unless it plainly has no value.
  absl::Status Keep(Branch branch, Branches& found);
  // A schema for each of an enum's arrays or objects.
  [[nodiscard]] Schemas SchemasOfValues(const Schemas& values, ValueKind kind);

  ScalarRegexes& scalars() { return scalars_; }

 private:
  SchemaDocument& document_;
  RegexPool& pool_;
  const WorkBudget& budget_;
  ScalarRegexes scalars_;
};

}  // namespace spillway
