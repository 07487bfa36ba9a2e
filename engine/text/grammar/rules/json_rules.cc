#include "engine/text/grammar/rules/json_rules.h"

#include <algorithm>

#include "engine/text/grammar/grammar_limits.h"
#include "engine/text/grammar/regex/schema_pattern.h"
#include "engine/text/grammar/schema/numbers.h"
#include "engine/text/json_strings.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

// A model that has not been told about a required key would invent other keys without end. After
// this many, it is allowed only named keys until it has written the required ones.
constexpr int32_t kMaxEarlyUnnamed = 8;

// Writes the rules that put an object's properties in sequence. Optional and unnamed properties may
// stand anywhere among the required ones. Forbidding repeats would take a rule for each subset of
// the keys, so these rules only count the required keys, and rely on UniqueKeys.
class PropertyCounter {
 public:
  PropertyCounter(const ObjectSet& objects, const ObjectPieces& pieces, RuleList& rules)
      : pieces_(pieces),
        rules_(rules),
        required_(static_cast<int32_t>(objects.required.size())),
        min_(std::max(objects.count.min - required_, 0)),
        max_(objects.count.max - required_),
        limited_(objects.count.max != kUnbounded &&
                 (!objects.unnamed.empty() || max_ < std::ssize(objects.optional))),
        max_others_early_(static_cast<int32_t>(objects.optional.size()) + kMaxEarlyUnnamed) {}

  absl::StatusOr<std::string> Run() {
    std::vector<std::string> starts = NextProperties({}, pieces_.open);
    if (required_ == 0 && min_ == 0) starts.push_back(pieces_.empty_object);
    while (!unwritten_.empty()) {
      if (std::ssize(names_) > kMaxSubschemas) {
        return InvalidArgument(
            "has a schema whose 'required' expands to more than {} parts; simplify it",
            kMaxSubschemas);
      }
      const Written written = unwritten_.back();
      unwritten_.pop_back();
      rules_.Define(names_[written], written.required < required_
                                         ? NextProperties(written, pieces_.separator)
                                         : std::vector{Ending(written)});
    }
    return rules_.Add(starts);
  }

 private:
  // Counts the properties written so far. Those that are not required are counted only while their
  // number matters.
  struct Written {
    int32_t required = 0;
    int32_t others = 0;
    int32_t unnamed = 0;

    auto operator<=>(const Written&) const = default;
  };

  std::string RuleAfter(Written written) {
    if (!limited_) written.others = std::min(written.others, min_);
    if (written.required == required_) written.unnamed = 0;
    std::string& name = names_[written];
    if (name.empty()) {
      name = rules_.Reserve();
      unwritten_.push_back(written);
    }
    return name;
  }

  std::vector<std::string> NextProperties(Written written, const std::string& before) {
    const auto [required, others, unnamed] = written;
    std::vector<std::string> alternatives;
    const auto add = [&](const std::string& property, Written then) {
      if (property.empty()) return;
      alternatives.push_back(fmt::format("{} {} {}", before, property, RuleAfter(then)));
    };
    if (required < required_) add(pieces_.required[required], {required + 1, others, unnamed});
    if (others < std::min(max_, max_others_early_)) {
      add(pieces_.optional, {required, others + 1, unnamed});
      if (unnamed < kMaxEarlyUnnamed) add(pieces_.unnamed, {required, others + 1, unnamed + 1});
    }
    return alternatives;
  }

  // What follows once every required property is there.
  std::string Ending(Written written) {
    std::vector<std::string> properties;
    for (const std::string& property : {pieces_.optional, pieces_.unnamed}) {
      if (!property.empty()) properties.push_back(pieces_.separator + ' ' + property);
    }
    const int32_t max = limited_ ? max_ - written.others : kUnbounded;
    if (properties.empty() || max == 0) return pieces_.close;
    return fmt::format("{}{} {}", rules_.Add(properties),
                       RepeatSuffix(std::max(min_ - written.others, 0), max), pieces_.close);
  }

  const ObjectPieces& pieces_;
  RuleList& rules_;
  const int32_t required_;
  // These bound the number of properties that are not required.
  const int32_t min_;
  const int32_t max_;
  const bool limited_;
  const int32_t max_others_early_;
  std::map<Written, std::string> names_;
  std::vector<Written> unwritten_;
};

}  // namespace

JsonRules::JsonRules(std::span<const ValueSet> sets, const SchemaDocument& document,
                     RuleList& rules, const WorkBudget& budget, KeyOrder order)
    : sets_(sets),
      document_(document),
      pool_(rules.pool()),
      budget_(budget),
      rules_(rules),
      order_(order),
      comma_(Punctuation("_,_")) {
  const std::string colon = Punctuation("_:_");
  json_syntax_ = {.punctuation = {.open = Punctuation("{_"),
                                  .separator = comma_,
                                  .close = Punctuation("_}"),
                                  .empty_object = Punctuation("{_}")},
                  .before_key = "\"",
                  .after_key = "\"",
                  .value = [this, colon](const std::string_view* /*key*/, size_t value) {
                    return absl::StatusOr<std::string>(colon + ' ' + Value(value));
                  }};
}

// An underscore in `pattern` stands for white space.
std::string JsonRules::Punctuation(std::string_view pattern) {
  const Regex space = pool_.Chars({{'\t', '\n'}, {'\r', '\r'}, {' ', ' '}});
  std::vector<Regex> parts;
  for (const char mark : pattern) {
    parts.push_back(mark == '_' ? pool_.Repeat(space, 0, kMaxJsonWhiteSpace)
                                : pool_.Range(mark, mark));
  }
  return rules_.Automaton(pool_.Concat(parts), CharEncoding::kByte).value();
}

std::string JsonRules::Value(size_t set) {
  std::string& name = names_[set];
  if (name.empty()) {
    name = rules_.Reserve();
    unwritten_.push_back(set);
  }
  return name;
}

absl::Status JsonRules::Finish() {
  while (!unwritten_.empty()) {
    const size_t set = unwritten_.back();
    unwritten_.pop_back();
    std::vector<std::string> alternatives;
    for (const ValueKind kind : kValueKinds) {
      SPILLWAY_RETURN_IF_ERROR(AddValues(sets_[set], kind, alternatives));
    }
    rules_.Define(names_[set], alternatives);
  }
  return budget_.status();
}

absl::Status JsonRules::TooManyStates(std::string_view keywords) const {
  SPILLWAY_RETURN_IF_ERROR(budget_.status());
  return document_.Refuse(
      InvalidArgument("has a schema whose {} cannot be enforced within {} states; simplify it",
                      keywords, kMaxAutomatonStates));
}

absl::StatusOr<std::string> JsonRules::Strings(std::string_view keywords,
                                               const std::vector<Regex>& texts,
                                               CharEncoding encoding, std::string_view before,
                                               std::string_view after) {
  if (const auto rule = rules_.Texts(texts, encoding, before, after)) return *rule;
  SPILLWAY_RETURN_IF_ERROR(TooManyStates(keywords));
  return rules_.Texts({kAnyString}, encoding, before, after).value();
}

absl::Status JsonRules::AddValues(const ValueSet& set, ValueKind kind,
                                  std::vector<std::string>& alternatives) {
  if (kind == ValueKind::kArray) {
    for (const ArraySet& arrays : set.arrays) alternatives.push_back(Arrays(arrays));
  } else if (kind == ValueKind::kObject) {
    for (const ObjectSet& objects : set.objects) {
      SPILLWAY_ASSIGN_OR_RETURN(alternatives.emplace_back(), Objects(objects, json_syntax_));
    }
  } else if (set.texts(kind).empty()) {
    return absl::OkStatus();
  } else if (kind == ValueKind::kString) {
    SPILLWAY_ASSIGN_OR_RETURN(
        alternatives.emplace_back(),
        Strings(set.KeywordList(), set.texts(kind), CharEncoding::kJson, "\"", "\""));
  } else {
    auto rule = rules_.Automaton(pool_.Or(set.texts(kind)), CharEncoding::kByte);
    if (!rule) {
      SPILLWAY_RETURN_IF_ERROR(TooManyStates(set.KeywordList()));
      rule = rules_.Automaton(NumberRegexes(pool_).Multiples(1, Validation::kStrict),
                              CharEncoding::kByte);
    }
    alternatives.push_back(rule.value());
  }
  return budget_.status();
}

std::string JsonRules::Arrays(const ArraySet& arrays) {
  const auto [min, max] = arrays.count;
  std::string empty = Punctuation("[_]");
  if (max == 0) return empty;
  const std::string close = Punctuation("_]");
  const auto item = [&](int32_t index) {
    return Value(index < std::ssize(arrays.prefix) ? arrays.prefix[index] : arrays.rest);
  };
  // The first item has no comma before it, so it is unrolled even if all items are alike.
  const int32_t unrolled = std::clamp<int32_t>(arrays.prefix.size(), 1, max);
  std::string rest = close;
  if (unrolled < max) {
    const std::string counts =
        RepeatSuffix(std::max(min - unrolled, 0), max == kUnbounded ? max : max - unrolled);
    rest = fmt::format("{}{} {}", rules_.Add({comma_ + ' ' + item(unrolled)}), counts, close);
  }
  for (int32_t index = unrolled - 1; index > 0; --index) {
    const std::string continued = fmt::format("{} {} {}", comma_, item(index), rest);
    rest = index >= min ? rules_.Add({continued, close}) : rules_.Add({continued});
  }
  const std::string filled = fmt::format("{} {} {}", Punctuation("[_"), item(0), rest);
  return min == 0 ? rules_.Add({filled, empty}) : filled;
}

absl::StatusOr<std::string> JsonRules::Objects(const ObjectSet& objects,
                                               const PropertySyntax& syntax) {
  ObjectPieces pieces = syntax.punctuation;
  if (order_ == KeyOrder::kAny || !objects.ordered) {
    SPILLWAY_ASSIGN_OR_RETURN(const std::string any, NamedProperty(objects.required, syntax));
    pieces.required.assign(objects.required.size(), any);
  } else {
    for (const ObjectSet::Property& property : objects.required) {
      SPILLWAY_ASSIGN_OR_RETURN(pieces.required.emplace_back(),
                                NamedProperty({&property, 1}, syntax));
    }
  }
  SPILLWAY_ASSIGN_OR_RETURN(pieces.optional, NamedProperty(objects.optional, syntax));
  SPILLWAY_ASSIGN_OR_RETURN(pieces.unnamed, UnnamedProperty(objects.unnamed, syntax));
  SPILLWAY_RETURN_IF_ERROR(budget_.status());
  if (pieces.unnamed.empty() &&
      objects.count.min > std::ssize(objects.required) + std::ssize(objects.optional)) {
    return InvalidArgument("has a 'minProperties' whose keys this model's calls cannot express");
  }
  return PropertyCounter(objects, pieces, rules_).Run();
}

absl::StatusOr<std::string> JsonRules::NamedProperty(
    std::span<const ObjectSet::Property> properties, const PropertySyntax& syntax) {
  if (properties.empty()) return "";
  std::vector<KeyEnding> keys;
  for (const auto& [key, value] : properties) {
    if (!pool_.Matches(syntax.writable_keys, key)) {
      return InvalidArgument("has the key '{}', which this model's calls cannot hold; rename it",
                             AsciiExcerpt(key));
    }
    SPILLWAY_ASSIGN_OR_RETURN(const std::string rest, syntax.value(&key, value));
    keys.emplace_back(key, QuoteJson(syntax.after_key) + ' ' + rest);
  }
  std::ranges::sort(keys);
  return QuoteJson(syntax.before_key) + ' ' + KeyTree(keys, 0, syntax.encoding);
}

absl::StatusOr<std::string> JsonRules::UnnamedProperty(
    std::span<const ObjectSet::UnnamedProperties> properties, const PropertySyntax& syntax) {
  constexpr std::string_view kKeywords = "'patternProperties' or 'propertyNames'";
  std::vector<std::string> alternatives;
  for (const auto& [all_keys, value] : properties) {
    const Regex keys = pool_.And({all_keys, syntax.writable_keys});
    if (pool_.IsEmpty(keys)) continue;
    SPILLWAY_ASSIGN_OR_RETURN(const std::string key, Strings(kKeywords, {keys}, syntax.encoding,
                                                             syntax.before_key, syntax.after_key));
    SPILLWAY_ASSIGN_OR_RETURN(const std::string rest, syntax.value(nullptr, value));
    alternatives.push_back(fmt::format("{} {}", key, rest));
  }
  return alternatives.empty() ? "" : rules_.Add(alternatives);
}

// Writes keys as a trie, since xgrammar follows each alternative of a rule separately. The keys are
// sorted, and share their first `start` bytes.
std::string JsonRules::KeyTree(std::span<const KeyEnding> keys, size_t start,
                               CharEncoding encoding) {
  std::vector<std::string> alternatives;
  while (!keys.empty()) {
    const std::string_view first = keys.front().first;
    size_t end = start;
    if (end < first.size()) NextCodePoint(first, end);
    const auto others = std::ranges::partition_point(keys, [&](const KeyEnding& key) {
      return end == start ? key.first == first : key.first.starts_with(first.substr(0, end));
    });
    const std::span<const KeyEnding> alike(keys.begin(), others);
    keys = {others, keys.end()};

    std::string elements;
    std::string plain;
    for (end = start; end < first.size();) {
      size_t next = end;
      const auto point = static_cast<int32_t>(NextCodePoint(first, next));
      if (!alike.back().first.starts_with(first.substr(0, next))) break;
      end = next;
      if (point >= ' ' && point <= '~' && point != '"' && point != '\\' && point != '/') {
        plain += static_cast<char>(point);
      } else {
        elements += fmt::format("{} {} ", QuoteJson(std::exchange(plain, {})),
                                rules_.Automaton(pool_.Range(point, point), encoding).value());
      }
    }
    alternatives.push_back(
        fmt::format("{}{} {}", elements, QuoteJson(plain),
                    alike.size() == 1 ? alike[0].second : KeyTree(alike, end, encoding)));
  }
  return rules_.Add(alternatives);
}

}  // namespace spillway
