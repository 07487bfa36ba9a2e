#include "engine/text/grammar/schema/scalars.h"

#include <vector>

#include "engine/text/grammar/schema/formats.h"

namespace spillway {

Regex ScalarRegexes::Any(ValueKind kind) {
  if (kind == ValueKind::kNull) return pool_.Literal("null");
  if (kind == ValueKind::kBoolean) return pool_.Or({pool_.Literal("true"), pool_.Literal("false")});
  return kind == ValueKind::kNumber ? numbers_.any() : kAnyString;
}

Regex ScalarRegexes::EnumRegex(const Schemas& values, ValueKind kind, Validation validation) {
  std::vector<Regex> texts;
  for (const Schema* value : values) {
    if (KindOf(*value) != kind) continue;
    if (kind == ValueKind::kNumber) {
      texts.push_back(numbers_.Equal(*value, validation));
    } else {
      texts.push_back(
          pool_.Literal(value->is_string() ? value->get<std::string>() : value->dump()));
    }
  }
  return pool_.Or(texts);
}

absl::StatusOr<Regex> ScalarRegexes::Admitted(const Keywords& keywords, ValueKind kind,
                                              Validation validation) {
  const std::tuple key(&keywords, kind, validation);
  if (const auto known = admitted_.find(key); known != admitted_.end()) return known->second;
  std::vector<Regex> parts;
  parts.reserve(keywords.enums.size());
  for (const Schemas& values : keywords.enums) parts.push_back(EnumRegex(values, kind, validation));
  if (kind == ValueKind::kNumber) {
    for (const NumberBound& bound : keywords.bounds) {
      parts.push_back(numbers_.Within(bound, validation));
    }
    if (keywords.integer || keywords.multiple_of > 0) {
      parts.push_back(numbers_.Multiples(std::max(keywords.multiple_of, 1), validation));
    }
  }
  if (kind == ValueKind::kString) {
    parts.push_back(pool_.Repeat(kAnyChar, keywords.length.min, keywords.length.max));
    SPILLWAY_ASSIGN_OR_RETURN(parts.emplace_back(), PatternRegex(keywords, validation));
  }
  return admitted_[key] = pool_.And(parts);
}

absl::StatusOr<Regex> ScalarRegexes::PatternRegex(const Keywords& keywords, Validation validation) {
  const std::string format = keywords.format == nullptr ? "" : keywords.format->get<std::string>();
  const Regex formatted = FormatRegex(pool_, format, validation);
  if (keywords.pattern == nullptr) return formatted;
  SPILLWAY_ASSIGN_OR_RETURN(const Regex matching,
                            Search(keywords.pattern->get_ref<const std::string&>(), validation));
  const Regex both = pool_.And({formatted, matching});
  if (format != "time" && format != "date-time") return both;
  // zod combines these formats with patterns for times that lack a zone or seconds. The pattern
  // wins.
  const Regex clock = BuiltInRegex(pool_, R"((\d{4}-\d\d-\d\dT)?\d\d:\d\d[\d:.Z+-]*)");
  return pool_.IsEmpty(both) ? pool_.And({clock, matching}) : both;
}

absl::StatusOr<Regex> ScalarRegexes::Rejected(const Keywords& keywords, ValueKind kind) {
  SPILLWAY_ASSIGN_OR_RETURN(const Regex possible, Admitted(keywords, kind, Validation::kLenient));
  const Regex judged = kind == ValueKind::kNumber ? numbers_.comparable() : kAnyString;
  return pool_.And({judged, pool_.Not(possible)});
}

absl::StatusOr<Regex> ScalarRegexes::Search(const std::string& pattern, Validation validation) {
  const std::pair<std::string_view, Validation> key(pattern, validation);
  if (const auto known = searches_.find(key); known != searches_.end()) return known->second;
  const absl::StatusOr<Regex> found = SchemaPatternRegex(pool_, pattern, validation);
  SPILLWAY_RETURN_IF_ERROR(document_.Refuse(found.status()));
  return searches_[key] = found.value_or(kAnyString);
}

}  // namespace spillway
