#pragma once

// A branch is one way in which a value can meet a list of schemas: a kind of value, and a choice of
// one option in each `anyOf` and `oneOf`. It holds the combined keywords of those choices.

#include <compare>
#include <cstddef>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/grammar/regex/schema_pattern.h"
#include "engine/text/grammar/schema/document.h"

namespace spillway {

// A schema that a value has to satisfy, or to fail.
struct Condition {
  const Schema* schema = nullptr;
  bool negated = false;

  auto operator<=>(const Condition&) const = default;
};

using Conditions = std::vector<Condition>;

struct Branch {
  // A schema that applies to the array or object. The schemas that it brought in through `allOf`
  // and the like come just before it in `parts`, from `first_nested` on.
  struct Part {
    const Keywords* keywords = nullptr;
    size_t first_nested = 0;
  };

  // Tests whether a pattern matches the key, or the class of keys, that is being asked about.
  using KeyMatcher = std::function<bool(const std::string& pattern, Validation validation)>;

  [[nodiscard]] Conditions OnItem(size_t index, Validation validation) const;
  // `key` is null for the keys that are not among NamedKeys.
  [[nodiscard]] Conditions OnProperty(const std::string_view* key, const KeyMatcher& matches,
                                      Validation validation) const;
  // From this index on, all items have the same conditions.
  [[nodiscard]] size_t PrefixSize() const;
  [[nodiscard]] std::set<std::string_view> NamedKeys() const;
  [[nodiscard]] bool Names(std::string_view key) const;
  // Whether the answer may have items or properties that no schema describes. A model that is free
  // to add some will invent them. So if a schema lists its own, others are allowed only where it
  // describes them or needs them for a minimum count.
  [[nodiscard]] bool IsOpen() const;

  ValueKind kind = ValueKind::kNull;
  bool typed = false;          // some schema has restricted the kinds, as `type` does
  unsigned implied_kinds = 0;  // if none has, the kinds that their keywords are about
  Regex text = kAnyString;     // of a scalar
  Counts count;
  std::vector<Part> parts;
  std::set<std::string_view> required;
  // These conditions make the value fail the other options of a `oneOf`.
  std::multimap<size_t, Condition> on_items;
  std::multimap<std::string_view, Condition> on_properties;
  Schemas to_exclude;  // the options that OneOfSolver has yet to exclude
};

using Branches = std::vector<Branch>;

}  // namespace spillway
