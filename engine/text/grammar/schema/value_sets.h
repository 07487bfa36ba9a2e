#pragma once

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/grammar/regex/regex_pool.h"
#include "engine/text/grammar/schema/document.h"

// A schema in the form that a grammar is written from. Sets refer to each other by their index.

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
    Regex keys = kNoText;
    size_t value = 0;
  };

  // No key is in two of these.
  std::vector<Property> required;  // in the schema's order
  std::vector<Property> optional;
  std::vector<UnnamedProperties> unnamed;
  bool ordered = false;  // whether a `properties` gives the required ones an order
  Counts count;
};

// The values that may stand at one place in an answer: the union of all these.
struct ValueSet {
  [[nodiscard]] const std::vector<Regex>& texts(ValueKind kind) const {
    return scalars[static_cast<int>(kind)];
  }

  std::array<std::vector<Regex>, 4> scalars;
  std::vector<ArraySet> arrays;
  std::vector<ObjectSet> objects;
  bool is_everything = false;
  bool has_value = false;
  std::string keywords;  // that it comes from, as a list for messages
};

// The first set is that of the whole schema, or with `only_objects` of its objects. If it has a
// value, so has all that it leads to. If not, its `keywords` are those most likely at fault.
absl::StatusOr<std::vector<ValueSet>> FindValueSets(SchemaDocument& document, bool only_objects,
                                                    RegexPool& pool, const WorkBudget& budget);

}  // namespace spillway
