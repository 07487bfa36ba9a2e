#include "engine/text/grammar/schema/scalars.h"

#include <algorithm>
#include <vector>

namespace spillway {
namespace {

// The patterns of a JSON Schema `format`, such as "date", for each kind of Validation.
struct FormatPatterns {
  std::string strict;
  std::string lenient = R"([\s\S]*)";  // only has to tell this format from others
};

// These exclude year 0, 30 February and a 60th second, which clients cannot parse.
constexpr std::string_view kDate =
    R"((?!0000)(\d{4}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30))"
    R"(|(0[13578]|1[02])-31))"
    R"(|(\d\d(0[48]|[2468][048]|[13579][26])|([02468][048]|[13579][26])00)-02-29))";
constexpr std::string_view kTime =
    R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
constexpr std::string_view kDuration =
    R"(P(\d+W|(?=.)(\d+Y)?(\d+M)?(\d+D)?(T(?=.)(\d+H)?(\d+M)?(\d+S)?)?))";
constexpr std::string_view kIpv4 =
    R"(((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)\.){3}(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
constexpr std::string_view kHostname =
    R"((?=.{1,253}$)([a-zA-Z\d]([a-zA-Z\d-]{0,61}[a-zA-Z\d])?\.)*)"
    R"([a-zA-Z\d]([a-zA-Z\d-]{0,61}[a-zA-Z\d])?)";
constexpr std::string_view kJsonPointer = "(/([^/~]|~[01])*)*";
constexpr std::string_view kPercentEscape = R"(%[\da-fA-F]{2})";
constexpr std::string_view kInternational = R"(\xa0-\ud7ff)";

std::string EmailPattern(std::string_view more) {
  return fmt::format(R"({0}(\.{0})*@({1}\.)+[a-zA-Z]{1})",
                     fmt::format(R"([\w!#$%&'*+/=?^`{{|}}~{}-]+)", more),
                     R"([a-zA-Z\d]+(-+[a-zA-Z\d]+)*)");
}

std::string Ipv6Pattern() {
  const std::string_view group = R"([\da-fA-F]{1,4})";
  std::string pattern = fmt::format("(({0}:){{6}}({0}:{0}|{1})", group, kIpv4);
  // "::" stands for at least one of the eight groups, and an IPv4 address for the last two.
  for (int before = 0; before <= 7; ++before) {
    pattern += before == 0 ? "|::(" : fmt::format("|({}:){{{}}}:(", group, before);
    if (before <= 6) pattern += fmt::format("({0}:){{0,{1}}}{0}", group, 6 - before);
    if (before <= 5) pattern += fmt::format("|({}:){{0,{}}}{}", group, 5 - before, kIpv4);
    pattern += ")?";
  }
  return pattern + ')';
}

// This follows RFC 3986. Every state of the automaton is repeated for each length up to a
// `maxLength`, which is 2,083 for pydantic's URLs. To keep it small, a scheme must be short, and
// only http and https may have an IPv6 host.
std::string UriPattern(std::string_view more, bool may_be_relative) {
  const std::string plain = fmt::format(R"(\w.~!$&'()*+,;={})", more);
  const auto run_of = [&](std::string_view others) {
    return fmt::format("([{}{}-]|{})*", plain, others, kPercentEscape);
  };
  const std::string path_and_query = run_of(":@/?");
  const std::string after_host = fmt::format(R"((:\d*)?([/?]{})?)", path_and_query);
  const std::string authority = fmt::format("//({}@)?[{}-]*{}", run_of(":"), plain, after_host);
  std::string start =
      fmt::format(R"([a-zA-Z][a-zA-Z\d+.-]{{0,31}}:({}|(?!//){})|https?://\[{}\]{})", authority,
                  path_and_query, Ipv6Pattern(), after_host);
  if (may_be_relative) {
    start += fmt::format("|{}|(?!//){}([/?]{})?", authority, run_of("@"), path_and_query);
  }
  return fmt::format("({})(#{})?", start, path_and_query);
}

std::string UriTemplatePattern() {
  const std::string_view variable = R"([a-zA-Z\d_]+(\.[a-zA-Z\d_]+)*(:[1-9]\d{0,2}|\*)?)";
  return fmt::format(R"(([!#$&(-;=?-\[\]_a-z~]|{0}|\{{[+#./;?&]?{1}(,{1})*\}})*)", kPercentEscape,
                     variable);
}

// The valid regular expressions are not a regular language, so groups may nest only three deep.
std::string RegexPattern() {
  const std::string_view escape = R"(\\[dDwWsSnrt^$\\.*+?()\[\]{}|/])";
  const std::string atom = fmt::format(
      R"([^\\^$*+?()\[\]{{}}|]|{0}|\[\^?(a-z|A-Z|0-9|a-f|A-F|[^\\\[\]^-]|{0})+-?\])", escape);
  const std::string_view count = R"(([*+?]|\{\d{1,3},?\}|\{(\d,[1-9]\d{1,2}|[01],[1-9])\})\??)";
  std::string pattern;
  for (int depth = 0; depth <= 3; ++depth) {
    const std::string group = depth == 0 ? "" : fmt::format(R"(|\((\?:)?{}\))", pattern);
    pattern = fmt::format(R"((({}{})({})?|[|^$]|\\b)*)", atom, group, count);
  }
  return pattern;
}

const std::map<std::string_view, FormatPatterns>& Formats() {
  static const std::map<std::string_view, FormatPatterns> formats = {
      {"date", {std::string(kDate), R"(\d{4}-\d\d-\d\d)"}},
      {"time", {std::string(kTime), R"(\d\d:[\s\S]*)"}},
      {"date-time", {fmt::format("{}T{}", kDate, kTime), R"(\d{4}-\d\d-\d\d[\s\S]+)"}},
      {"duration", {std::string(kDuration), R"([+-]?P[\s\S]*)"}},
      {"email", {EmailPattern(""), R"([\s\S]*@[\s\S]*)"}},
      {"idn-email", {EmailPattern(kInternational), R"([\s\S]*@[\s\S]*)"}},
      {"hostname", {std::string(kHostname), "[^:@/]*"}},
      {"idn-hostname", {fmt::format("(?!.*--){}", kHostname), "[^:@/]*"}},
      {"ipv4", {std::string(kIpv4), R"(\d+\.\d+\.\d+\.\d+)"}},
      {"ipv6", {Ipv6Pattern(), R"([\da-fA-F]*:[\s\S]*)"}},
      {"uuid",
       {R"([\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12})",
        R"([\s\S]{8}(-[\s\S]{4}){4}[\s\S]*)"}},
      {"uri", {UriPattern("", false), R"([a-zA-Z][a-zA-Z\d+.-]*:[\s\S]*)"}},
      {"iri", {UriPattern(kInternational, false), R"([a-zA-Z][a-zA-Z\d+.-]*:[\s\S]*)"}},
      {"uri-reference", {UriPattern("", true)}},
      {"iri-reference", {UriPattern(kInternational, true)}},
      {"uri-template", {UriTemplatePattern()}},
      {"json-pointer", {std::string(kJsonPointer), R"((/[\s\S]*)?)"}},
      // Python's validator takes any 0 before another digit for a leading one.
      {"relative-json-pointer", {fmt::format(R"((0|[1-9]+0?)(#|{}))", kJsonPointer)}},
      {"regex", {RegexPattern()}},
  };
  return formats;
}

// A format that the standard does not define is only an annotation, and accepts every string.
Regex FormatRegex(RegexPool& pool, std::string_view format, Validation validation) {
  const auto found = Formats().find(format);
  if (found == Formats().end()) return kAnyString;
  const auto& [strict, lenient] = found->second;
  return BuiltInRegex(pool, validation == Validation::kStrict ? strict : lenient);
}

}  // namespace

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
