#include <array>
#include <vector>

#include "engine/text/grammar/regex/schema_pattern.h"
#include "engine/text/grammar/rules/json_rules.h"
#include "engine/text/grammar/schema/numbers.h"
#include "engine/text/grammar/unique_keys.h"
#include "engine/text/json_strings.h"

namespace spillway {
namespace {

// A string has no quotes in XML, so the reply parser reads it as another kind of value if it looks
// like one. Such strings are excluded unless that other value is valid too.
struct Lookalike {
  ValueKind kind;
  JsonKinds read_as;
  std::string_view pattern;
};

constexpr std::array<Lookalike, 5> kLookalikes = {{
    {ValueKind::kNull, kJsonNull, R"(\s*(null|None)\s*)"},
    {ValueKind::kBoolean, kJsonBoolean, R"(\s*([tT]rue|[fF]alse)\s*)"},
    {ValueKind::kNumber, kJsonNumber, R"(\s*-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?\s*)"},
    {ValueKind::kArray, kJsonArray,
     R"(\s*[\[(]\s*(["'{\[\]()\d-]|[tT]rue|[fF]alse|null|None)[\s\S]*)"},
    {ValueKind::kObject, kJsonObject, R"(\s*\{\s*["'}][\s\S]*)"},
}};

class XmlValueWriter {
 public:
  XmlValueWriter(const ToolSyntax& syntax, RegexPool& pool, JsonRules& json)
      : syntax_(syntax),
        pool_(pool),
        json_(json),
        any_number_(NumberRegexes(pool).any()),
        integers_(NumberRegexes(pool).Multiples(1, Validation::kStrict)) {}

  // Matches from the end of a key to the end of its element.
  absl::StatusOr<std::string> Write(ValueSet set, JsonKinds read_as) {
    const size_t tag_end = syntax_.after_value.find('>') + 1;
    const std::string_view closing = syntax_.after_value.substr(0, tag_end);
    std::vector<std::string> values;
    // Where the parser expects no string, it reads any JSON value as written.
    if ((read_as & kJsonString) == 0) read_as = static_cast<JsonKinds>(~kJsonString);
    if ((read_as & kJsonFraction) == 0) {
      std::vector<Regex>& numbers = set.scalars[static_cast<int>(ValueKind::kNumber)];
      for (Regex& texts : numbers) texts = pool_.And({texts, integers_});
      std::erase_if(numbers, [&](Regex texts) { return pool_.IsEmpty(texts); });
    }
    std::vector<Regex> strings;
    if ((read_as & kJsonString) != 0) strings = set.texts(ValueKind::kString);
    for (const auto& [kind, kind_read, pattern] : kLookalikes) {
      if ((set.is_everything && !strings.empty()) || (read_as & kind_read) == 0) continue;
      SPILLWAY_RETURN_IF_ERROR(AddValues(set, kind, values));
      // A string that the schema lists is read as itself.
      if (HasAll(set, kind) || (read_as & kJsonString) == kJsonListedString) continue;
      const Regex unlike = pool_.Not(BuiltInRegex(pool_, pattern));
      for (Regex& texts : strings) texts = pool_.And({texts, unlike});
    }
    for (std::string& value : values) value += ' ' + QuoteJson(closing);
    std::erase_if(strings, [&](Regex texts) { return pool_.IsEmpty(texts); });
    if (!strings.empty()) {
      SPILLWAY_ASSIGN_OR_RETURN(
          values.emplace_back(),
          json_.Strings(set.KeywordList(), strings, CharEncoding::kUtf8, "", closing));
    }
    if (values.empty()) {
      return InvalidArgument("has a parameter whose {} this model's calls cannot express",
                             set.KeywordList());
    }
    const Regex signal = pool_.Maybe(pool_.Range(kValueEndSignal, kValueEndSignal));
    const Regex ending = pool_.Concat(signal, pool_.Literal(syntax_.after_value.substr(tag_end)));
    RuleList& rules = json_.rules();
    return fmt::format("{} {} {}", QuoteJson(syntax_.before_value.substr(1)), rules.Add(values),
                       rules.Automaton(ending, CharEncoding::kByte).value());
  }

 private:
  absl::Status AddValues(const ValueSet& set, ValueKind kind, std::vector<std::string>& values) {
    // Templates show past calls as Python prints them, and models follow.
    for (const auto& [word, python] :
         {std::pair("null", "None"), std::pair("true", "True"), std::pair("false", "False")}) {
      if (kind < ValueKind::kNumber && pool_.Matches(pool_.Or(set.texts(kind)), word)) {
        values.push_back(QuoteJson(python));
      }
    }
    return json_.AddValues(set, kind, values);
  }

  bool HasAll(const ValueSet& set, ValueKind kind) {
    if (!IsScalar(kind)) return false;
    const Regex texts = pool_.Or(set.texts(kind));
    if (kind == ValueKind::kNumber) return texts == any_number_;
    if (kind == ValueKind::kNull) return texts != kEmptySet;
    return pool_.Matches(texts, "true") && pool_.Matches(texts, "false");
  }

  const ToolSyntax& syntax_;
  RegexPool& pool_;
  JsonRules& json_;
  const Regex any_number_;
  const Regex integers_;
};

}  // namespace

absl::StatusOr<std::string> XmlArguments(std::span<const ValueSet> sets, const ToolSyntax& syntax,
                                         const ParameterTypes& types, JsonRules& json) {
  RegexPool& pool = json.rules().pool();
  XmlValueWriter writer(syntax, pool, json);
  const std::string nothing = QuoteJson("");
  const PropertySyntax elements{
      .punctuation = {.open = nothing,
                      .separator = nothing,
                      .close = nothing,
                      .empty_object = nothing},
      .before_key = syntax.before_key,
      .encoding = CharEncoding::kUtf8,
      .after_key = syntax.before_value.substr(0, 1),
      .writable_keys = BuiltInRegex(pool, R"([^>\x00-\x1f]*)"),
      .value = [&](const std::string_view* key, size_t value) {
        return writer.Write(sets[value], key != nullptr ? types.KindsOf(*key) : types.others);
      }};
  std::vector<std::string> lists;
  for (const ObjectSet& objects : sets[0].objects) {
    SPILLWAY_ASSIGN_OR_RETURN(lists.emplace_back(), json.Objects(objects, elements));
  }
  return json.rules().Add(lists);
}

}  // namespace spillway
