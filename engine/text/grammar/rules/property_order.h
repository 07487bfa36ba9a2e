#pragma once

// Writes the rules that put an object's properties in sequence. Optional and unnamed properties may
// stand anywhere among the required ones.
//
// To forbid repeats, a context-free grammar would need a rule for each subset of the keys. These
// rules only count the required keys, and rely on UniqueKeys to prevent repeats.

#include <string>
#include <vector>

#include "engine/text/grammar/rules/rule_list.h"
#include "engine/text/grammar/schema/value_sets.h"

namespace spillway {

// EBNF for the pieces of an object.
struct ObjectPieces {
  std::vector<std::string> required;  // what may be the first required property, the second...
  // Each of these two matches one property, and is empty if the object has none of that kind.
  std::string optional;
  std::string unnamed;
  std::string open;
  std::string separator;
  std::string close;
  std::string empty_object;
};

absl::StatusOr<std::string> PropertiesRule(const ObjectSet& objects, const ObjectPieces& pieces,
                                           RuleList& rules);

}  // namespace spillway
