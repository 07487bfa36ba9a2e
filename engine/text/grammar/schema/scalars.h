#pragma once

#include <map>
#include <string>
#include <tuple>

#include "engine/text/grammar/regex/schema_pattern.h"
#include "engine/text/grammar/schema/document.h"
#include "engine/text/grammar/schema/numbers.h"

namespace spillway {

// Turns a schema's keywords about nulls, booleans, numbers and strings into regexes. The regex of a
// string matches its characters, without quotes or escapes.
class ScalarRegexes {
 public:
  ScalarRegexes(const SchemaDocument& document, RegexPool& pool)
      : document_(document), pool_(pool), numbers_(pool) {}

  Regex Any(ValueKind kind);
  // What the keywords accept, leaving aside `type` and subschemas.
  absl::StatusOr<Regex> Admitted(const Keywords& keywords, ValueKind kind, Validation validation);
  // What every validator rejects because of those keywords.
  absl::StatusOr<Regex> Rejected(const Keywords& keywords, ValueKind kind);
  absl::StatusOr<Regex> Search(const std::string& pattern, Validation validation);

 private:
  // The strings that satisfy `pattern` and `format`.
  absl::StatusOr<Regex> PatternRegex(const Keywords& keywords, Validation validation);
  Regex EnumRegex(const Schemas& values, ValueKind kind, Validation validation);

  const SchemaDocument& document_;
  RegexPool& pool_;
  NumberRegexes numbers_;
  std::map<std::tuple<const Keywords*, ValueKind, Validation>, Regex> admitted_;
  std::map<std::pair<std::string_view, Validation>, Regex> searches_;
};

}  // namespace spillway
