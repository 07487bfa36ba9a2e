#pragma once

#include <compare>
#include <cstddef>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/grammar/regex/search.h"
#include "engine/text/grammar/schema/document.h"

namespace spillway {

// A schema that a value has to satisfy, or to fail.
struct Condition {
  const Schema* schema = nullptr;
  bool negated = false;

  auto operator<=>(const Condition&) const = default;
};

using Conditions = std::vector<Condition>;

// One way to meet some conditions: a kind of value, and a branch of each `anyOf` and `oneOf`.
struct Branch {
  // A schema that applies to the array or object. It follows those that apply because it does,
  // which start at `first_nested`.
  struct Part {
    const Keywords* keywords = nullptr;
    size_t first_nested = 0;
  };

  // Whether a key that is known, or any of some keys, has a match for a pattern.
  using KeyMatcher = std::function<bool(const std::string& pattern, Reading reading)>;

  [[nodiscard]] Conditions OnItem(size_t index, Reading reading) const;
  // `key` is null for the keys that are not among NamedKeys.
  [[nodiscard]] Conditions OnProperty(const std::string_view* key, const KeyMatcher& matches,
                                      Reading reading) const;
  // From this index on, all items have the same conditions.
  [[nodiscard]] size_t PrefixSize() const;
  [[nodiscard]] std::set<std::string_view> NamedKeys() const;
  [[nodiscard]] bool Names(std::string_view key) const;
  // Whether there may be items or properties that no schema describes. Left free to, a model makes
  // some up, so a schema that lists its own must invite or need the others.
  [[nodiscard]] bool IsOpen() const;

  ValueKind kind = ValueKind::kNull;
  bool typed = false;          // some schema has named the kinds that it admits
  unsigned implied_kinds = 0;  // otherwise, what their keywords are about
  Regex text = kAnyText;       // of a scalar
  Counts count;
  std::vector<Part> parts;
  std::set<std::string_view> required;
  // What makes the value fail the other branches of a `oneOf`.
  std::multimap<size_t, Condition> on_items;
  std::multimap<std::string_view, Condition> on_properties;
  Schemas to_exclude;  // schemas that it has yet to be made to fail
};

using Branches = std::vector<Branch>;

}  // namespace spillway
