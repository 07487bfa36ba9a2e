#pragma once

#include <string>

#include "engine/grammar/rules/rule_list.h"
#include "engine/grammar/schema/value_sets.h"

namespace spillway {

// EBNF for the pieces of an object. Each of the first three is one property, and is empty if the
// object has none of its sort.
struct ObjectPieces {
  std::string required;
  std::string optional;
  std::string unnamed;
  std::string open;
  std::string separator;
  std::string close;
  std::string empty_object;
};

// A rule for the objects, with their properties in any order.
//
// A context-free grammar would need a rule for each subset of the keys. These rules only count the
// required keys, and rely on UniqueKeys to stop any repeat.
absl::StatusOr<std::string> PropertiesInAnyOrder(const ObjectSet& objects,
                                                 const ObjectPieces& pieces, RuleList& rules);

}  // namespace spillway
