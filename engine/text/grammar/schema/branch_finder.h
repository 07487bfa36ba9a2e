#pragma once

#include <map>

#include "engine/text/grammar/schema/branch.h"
#include "engine/text/grammar/schema/scalars.h"

namespace spillway {

// Multiplies out `allOf`, `anyOf`, `oneOf`, `$ref` and `enum` for one value. Its items and
// properties are left as conditions, so a recursive schema comes to an end.
//
// branch_finder.cc narrows branches to what satisfies a schema, and exclusion.cc to what fails one.
class BranchFinder {
 public:
  BranchFinder(SchemaDocument& document, RegexPool& pool, const WorkBudget& budget)
      : document_(document), pool_(pool), budget_(budget), scalars_(document, pool) {}

  // Equal for conditions that differ only in order, repeats, empty schemas and lone references.
  absl::StatusOr<Conditions> Canonical(const Conditions& conditions);
  // Every value of every branch meets the conditions.
  absl::StatusOr<Branches> Find(const Conditions& conditions, ValueKind kind);
  absl::StatusOr<Conditions> OnKey(const Branch& object, std::string_view key, Reading reading);

  ScalarRegexes& scalars() { return scalars_; }

 private:
  // These add their results to `found`.
  absl::Status Narrow(Branch branch, const Schema& schema, Reading reading, int depth,
                      Branches& found);
  absl::Status NarrowToAny(Branches& branches, const Schemas& options, bool only_one,
                           Reading reading, int depth);
  absl::StatusOr<Branches> NarrowToAll(const Conditions& conditions, ValueKind kind,
                                       Reading reading);
  absl::Status Keep(Branch branch, Branches& found);
  [[nodiscard]] Schemas SchemasOfValues(const Schemas& values, ValueKind kind);

  absl::Status Exclude(const Branch& branch, const Schema& schema, int depth, Branches& found);
  absl::Status ExcludeAll(const Branch& branch, const Schemas& schemas, int depth, Branches& found);
  absl::Status FailOneOf(const Branch& branch, const Schemas& options, int depth, Branches& found);
  absl::Status FailCounts(const Branch& branch, Counts counts, Branches& found);
  absl::Status FailItems(const Branch& branch, const Keywords& keywords, Branches& found);
  absl::Status FailProperties(const Branch& branch, const Keywords& keywords, Branches& found);
  absl::StatusOr<bool> Implies(const Conditions& conditions, const Schema* schema);

  // False only if it is certain that no value does. They look `levels` deep into the value.
  absl::StatusOr<bool> MaySatisfy(const Branch& branch, const Schema& schema, int depth);
  absl::StatusOr<bool> MayHaveValue(const Branch& branch, int levels);
  absl::StatusOr<bool> MayBeMet(const Conditions& conditions, int levels);

  SchemaDocument& document_;
  RegexPool& pool_;
  const WorkBudget& budget_;
  ScalarRegexes scalars_;
  std::map<std::pair<Conditions, int>, bool> may_be_met_;
};

}  // namespace spillway
