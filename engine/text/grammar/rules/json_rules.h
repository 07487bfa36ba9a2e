#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/text/grammar/rules/property_order.h"
#include "engine/text/grammar/rules/rule_list.h"
#include "engine/text/grammar/schema/value_sets.h"

namespace spillway {

// How the properties of an object are written.
struct PropertySyntax {
  ObjectPieces punctuation;
  std::string_view before_key;
  Spelling spelling = Spelling::kJson;
  std::string_view after_key;
  Regex writable_keys = kAnyText;
  // The EBNF for what follows a key, which is null if the schema does not name it.
  std::function<absl::StatusOr<std::string>(const std::string_view* key, size_t value)> value;
};

// Of an object's required properties.
enum class KeyOrder : uint8_t { kAsInSchema, kAny };

// Writes the rules for a schema's values as JSON.
class JsonRules {
 public:
  JsonRules(std::span<const ValueSet> sets, const SchemaDocument& document, RuleList& rules,
            const WorkBudget& budget, KeyOrder order);

  std::string Value(size_t set);
  // Adds the alternatives for the set's values of one kind.
  absl::Status AddValues(const ValueSet& set, ValueKind kind,
                         std::vector<std::string>& alternatives);
  absl::StatusOr<std::string> Strings(const ValueSet& set, const std::vector<Regex>& texts,
                                      Spelling spelling, std::string_view before,
                                      std::string_view after);
  absl::StatusOr<std::string> Objects(const ObjectSet& objects, const PropertySyntax& syntax);
  // Writes the rules that Value has named.
  absl::Status Finish();

  RuleList& rules() { return rules_; }

 private:
  // A key, and the EBNF for what follows it.
  using KeyEnding = std::pair<std::string_view, std::string>;

  std::string Punctuation(std::string_view pattern);
  std::string Arrays(const ArraySet& arrays);
  // EBNF for any one of the properties, or nothing if there are none.
  absl::StatusOr<std::string> NamedProperty(std::span<const ObjectSet::Property> properties,
                                            const PropertySyntax& syntax);
  absl::StatusOr<std::string> UnnamedProperty(
      std::span<const ObjectSet::UnnamedProperties> properties, const PropertySyntax& syntax);
  std::string KeyTree(std::span<const KeyEnding> keys, size_t start, Spelling spelling);
  [[nodiscard]] absl::Status TooIntricate(const ValueSet& set) const;

  const std::span<const ValueSet> sets_;
  const SchemaDocument& document_;
  RegexPool& pool_;
  const WorkBudget& budget_;
  RuleList& rules_;
  const KeyOrder order_;
  const std::string comma_;
  PropertySyntax json_syntax_;
  std::map<size_t, std::string> names_;
  std::vector<size_t> unwritten_;
};

}  // namespace spillway
