#pragma once

// Writes the EBNF for a schema's values as JSON. XML tool calls use another PropertySyntax.

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/text/grammar/rules/rule_list.h"
#include "engine/text/grammar/schema/value_sets.h"
#include "engine/text/reply/reply_syntax.h"
#include "engine/text/reply/tool_calls/parameter_types.h"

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

// How the properties of an object are written.
struct PropertySyntax {
  ObjectPieces punctuation;
  std::string_view before_key;
  CharEncoding encoding = CharEncoding::kJson;
  std::string_view after_key;
  Regex writable_keys = kAnyString;
  // Returns the EBNF for what follows a key. `key` is null if the schema does not name it.
  std::function<absl::StatusOr<std::string>(const std::string_view* key, size_t value)> value;
};

// The order in which an object's required properties must be written.
enum class KeyOrder : uint8_t { kAsInSchema, kAny };

class JsonRules {
 public:
  JsonRules(std::span<const ValueSet> sets, const SchemaDocument& document, RuleList& rules,
            const WorkBudget& budget, KeyOrder order);

  // Returns the name of the rule for a set. Finish writes the rule.
  std::string Value(size_t set);
  // Adds the alternatives for the set's values of one kind.
  absl::Status AddValues(const ValueSet& set, ValueKind kind,
                         std::vector<std::string>& alternatives);
  // `keywords` is named in the error if the automaton is too large.
  absl::StatusOr<std::string> Strings(std::string_view keywords, const std::vector<Regex>& texts,
                                      CharEncoding encoding, std::string_view before,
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
  // These return the EBNF for any one of the properties, or an empty string if there are none.
  absl::StatusOr<std::string> NamedProperty(std::span<const ObjectSet::Property> properties,
                                            const PropertySyntax& syntax);
  absl::StatusOr<std::string> UnnamedProperty(
      std::span<const ObjectSet::UnnamedProperties> properties, const PropertySyntax& syntax);
  std::string KeyTree(std::span<const KeyEnding> keys, size_t start, CharEncoding encoding);
  [[nodiscard]] absl::Status TooManyStates(std::string_view keywords) const;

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

// Writes the rule for the arguments of an XML tool call, which are a list of <parameter=...>
// elements. The first of `sets` holds the argument objects. `types` says how the reply parser will
// read each value, so that the grammar allows only text that is read back as a valid one.
absl::StatusOr<std::string> XmlArguments(std::span<const ValueSet> sets, const ToolSyntax& syntax,
                                         const ParameterTypes& types, JsonRules& json);

}  // namespace spillway
