#pragma once

#include <string>
#include <vector>

#include "engine/text/grammar/rules/rule_list.h"
#include "engine/text/grammar/schema/value_sets.h"

namespace spillway {

// EBNF for the pieces of an object.
struct ObjectPieces {
  std::vector<std::string> required;  // what may be the first of them, the second, and so on
  // Each of these two is one property, and is empty if the object has none of its sort.
  std::string optional;
  std::string unnamed;
  std::string open;
  std::string separator;
  std::string close;
  std::string empty_object;
};

// A rule for the objects, whose other properties may stand anywhere among the required ones.
//
// A context-free grammar would need a rule for each subset of the keys. These rules only count the
// required keys, and rely on UniqueKeys to stop any repeat.
absl::StatusOr<std::string> PropertiesRule(const ObjectSet& objects, const ObjectPieces& pieces,
                                           RuleList& rules);

}  // namespace spillway
