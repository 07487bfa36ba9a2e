#pragma once

#include <array>
#include <cstddef>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/grammar/regex/regex_pool.h"
#include "engine/text/grammar/schema/document.h"

// The normal form of a JSON Schema, from which its grammar is written. It has a set of allowed
// values for each place in an answer, with no references or combinators left. Sets refer to each
// other by index, so they can be recursive.

namespace spillway {

struct ArraySet {
  std::vector<size_t> prefix;
  size_t rest = 0;
  Counts count;
};

struct ObjectSet {
  struct Property {
    std::string_view key;
    size_t value = 0;
  };
  struct UnnamedProperties {
    Regex keys = kEmptySet;
    size_t value = 0;
  };

  // No key is in more than one of these three.
  std::vector<Property> required;  // in the schema's order
  std::vector<Property> optional;
  std::vector<UnnamedProperties> unnamed;
  bool ordered = false;  // whether a `properties` gives the required ones an order
  Counts count;
};

// The values allowed at one place in an answer: the union of these scalars, arrays and objects.
struct ValueSet {
  [[nodiscard]] const std::vector<Regex>& texts(ValueKind kind) const {
    return scalars[static_cast<int>(kind)];
  }
  [[nodiscard]] std::string KeywordList() const;

  std::array<std::vector<Regex>, 4> scalars;
  std::vector<ArraySet> arrays;
  std::vector<ObjectSet> objects;
  bool is_everything = false;
  bool has_value = false;
  std::set<std::string_view> keywords;  // some of those that constrain it, to name in errors
};

// The first set is that of the whole schema, or with `only_objects` of its objects. If it has a
// value, so does every set that it leads to. If not, its `keywords` are those likeliest at fault.
absl::StatusOr<std::vector<ValueSet>> FindValueSets(SchemaDocument& document, bool only_objects,
                                                    RegexPool& pool, const WorkBudget& budget);

}  // namespace spillway
