#pragma once

// A value satisfies a `oneOf` only if it fails all the options but one. Usually the options cannot
// overlap, and nothing needs to be done. Otherwise a branch is split into the ways in which it can
// fail each of the other options.

#include <map>
#include <string_view>
#include <utility>

#include "engine/text/grammar/schema/branch_expander.h"

namespace spillway {

class OneOfSolver {
 public:
  OneOfSolver(SchemaDocument& document, RegexPool& pool, BranchExpander& expander)
      : document_(document), pool_(pool), expander_(expander) {}

  // Every value of every returned branch meets the conditions, including the negated ones.
  absl::StatusOr<Branches> Find(const Conditions& conditions, ValueKind kind);

 private:
  // Each of these adds to `found` the parts of `branch` that fail the given schemas or keywords.
  absl::Status Exclude(const Branch& branch, const Schema& schema, int depth, Branches& found);
  absl::Status ExcludeAll(const Branch& branch, const Schemas& schemas, int depth, Branches& found);
  absl::Status FailOneOf(const Branch& branch, const Schemas& options, int depth, Branches& found);
  absl::Status OmitKey(Branch branch, std::string_view key, Branches& found);
  absl::Status FailCounts(const Branch& branch, Counts counts, Branches& found);
  absl::Status FailItems(const Branch& branch, const Keywords& keywords, Branches& found);
  absl::Status FailProperties(const Branch& branch, const Keywords& keywords, Branches& found);

  absl::StatusOr<bool> Implies(const Conditions& conditions, const Schema* schema);
  // These return false only if there is certainly no such value. They look `levels` deep into it.
  absl::StatusOr<bool> MaySatisfy(const Branch& branch, const Schema& schema, int depth);
  absl::StatusOr<bool> MayHaveValue(const Branch& branch, int levels);
  absl::StatusOr<bool> MayBeMet(const Conditions& conditions, int levels);

  SchemaDocument& document_;
  RegexPool& pool_;
  BranchExpander& expander_;
  std::map<std::pair<Conditions, int>, bool> may_be_met_;
};

}  // namespace spillway
