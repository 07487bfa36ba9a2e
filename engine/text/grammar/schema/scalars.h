#pragma once

#include <map>
#include <tuple>

#include "engine/text/grammar/regex/search.h"
#include "engine/text/grammar/schema/document.h"
#include "engine/text/grammar/schema/numbers.h"

namespace spillway {

// Turns keywords about nulls, booleans, numbers and strings into regexes. A string's is for its
// characters, without quotes or escapes.
class ScalarRegexes {
 public:
  ScalarRegexes(const SchemaDocument& document, RegexPool& pool)
      : document_(document), pool_(pool), numbers_(pool) {}

  Regex Any(ValueKind kind);
  // What the schema admits, apart from its `type` and its subschemas.
  absl::StatusOr<Regex> Admitted(const Keywords& keywords, ValueKind kind, Reading reading);
  // What every validator rejects, by the same keywords.
  absl::StatusOr<Regex> Rejected(const Keywords& keywords, ValueKind kind);
  absl::StatusOr<Regex> Search(const std::string& pattern, Reading reading);

 private:
  // By `pattern` and `format`.
  absl::StatusOr<Regex> Patterned(const Keywords& keywords, Reading reading);
  Regex Listed(const Schemas& values, ValueKind kind, Reading reading);

  const SchemaDocument& document_;
  RegexPool& pool_;
  NumberRegexes numbers_;
  std::map<std::tuple<const Keywords*, ValueKind, Reading>, Regex> admitted_;
  std::map<std::pair<std::string_view, Reading>, Regex> searches_;
};

}  // namespace spillway
