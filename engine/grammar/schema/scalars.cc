#include "engine/grammar/schema/scalars.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <string>

#include "engine/grammar/pattern.h"
#include "engine/grammar/word_pattern.h"
#include "engine/text/utf8.h"

namespace spillway {
namespace {

constexpr std::array<std::string_view, 10> kLibraryFormats = {
    "duration", "email",         "ipv6",         "hostname",     "uuid",
    "uri",      "uri-reference", "uri-template", "json-pointer", "relative-json-pointer"};

// xgrammar's own admit 31 February, a 60th second and the octet 01, which clients cannot parse.
constexpr std::string_view kDatePattern =
    R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
    R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)-02-29))";
constexpr std::string_view kTimePattern =
    R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+\-]([01]\d|2[0-3]):[0-5]\d))";

constexpr std::string_view kOctetPattern = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";

constexpr size_t kLongestPlainEnum = 64;

// xgrammar drops `multipleOf` beyond these.
constexpr double kLargestFactor = 1024;
constexpr int64_t kWidestRangeWithFactor = 10000;
// Its rules grow with a bound's digits, so a range is cut to about the reach of an int64.
constexpr double kFarthestBound = 9e18;

// Null if the format is not enforced.
Schema FormatSchema(const std::string& format) {
  const auto with = [](const char* keyword, std::string_view value) {
    return Schema({{"type", "string"}, {keyword, value}});
  };
  if (format == "date") return with("pattern", kDatePattern);
  if (format == "ipv4") return with("pattern", fmt::format(R"(({0}\.){{3}}{0})", kOctetPattern));
  if (format == "time") return with("pattern", kTimePattern);
  if (format == "date-time")
    return with("pattern", fmt::format("{}T{}", kDatePattern, kTimePattern));
  if (std::ranges::find(kLibraryFormats, format) == kLibraryFormats.end()) return nullptr;
  return with("format", format);
}

bool AdmitsType(const Schema& types, const Schema& value) {
  const bool whole = value.is_number() && std::trunc(value.get<double>()) == value.get<double>();
  return std::ranges::any_of(types, [&](const Schema& type) {
    return type == value.type_name() || (whole && type == "integer");
  });
}

bool NeedsNoEscapes(const Schema& value) {
  return value.is_string() && value.dump().find('\\') == std::string::npos;
}

bool IsWithinBounds(const Schema& keywords, const Schema& value) {
  const auto bound = [&](const char* name, double otherwise) {
    return keywords.value(name, otherwise);
  };
  if (value.is_string()) {
    const double length = std::ranges::count_if(
        value.get_ref<const std::string&>(), [](char byte) { return !IsUtf8Continuation(byte); });
    return length >= bound("minLength", 0) && length <= bound("maxLength", INFINITY);
  }
  if (!value.is_number()) return true;
  const auto number = value.get<double>();
  return number >= bound("minimum", -INFINITY) && number > bound("exclusiveMinimum", -INFINITY) &&
         number <= bound("maximum", INFINITY) && number < bound("exclusiveMaximum", INFINITY);
}

// The nearest integer that a bound admits. `inward` is 1 for a lower bound and -1 for an upper one.
int64_t WholeBound(const Schema& bound, int inward, bool exclusive) {
  const double value = std::clamp(bound.get<double>(), -kFarthestBound, kFarthestBound);
  if (value != std::trunc(value)) {
    return static_cast<int64_t>(inward > 0 ? std::ceil(value) : std::floor(value));
  }
  const bool exact = bound.is_number_integer() && std::abs(value) < kFarthestBound;
  return (exact ? bound.get<int64_t>() : static_cast<int64_t>(value)) + (exclusive ? inward : 0);
}

absl::Status CopyFactor(const Schema& keywords, Rigor rigor, Schema& schema) {
  const double factor = keywords.value("multipleOf", 1.0);
  if (factor <= 0) return InvalidArgument("has a schema whose 'multipleOf' is not above 0");
  if (factor == 1) return absl::OkStatus();
  const bool unbounded = !schema.contains("minimum") && !schema.contains("maximum");
  const double width = schema.value("maximum", kFarthestBound) -  //
                       schema.value("minimum", -kFarthestBound);
  if (factor != std::trunc(factor) || factor > kLargestFactor ||
      (!unbounded && width >= kWidestRangeWithFactor)) {
    return CannotEnforce(rigor, "a 'multipleOf' that is large, fractional or on a wide range");
  }
  schema["multipleOf"] = static_cast<int>(factor);
  return absl::OkStatus();
}

}  // namespace

bool CopyCounts(const Schema& keywords, const char* least, const char* most, Schema& schema) {
  constexpr double kEndless = 1 << 30;
  const double low = std::ceil(keywords.value(least, 0.0));
  const double high = std::floor(keywords.value(most, kEndless));
  if (low > std::min(high, kEndless)) return false;
  if (low > 0) schema[least] = static_cast<int>(low);
  if (high < kEndless) schema[most] = static_cast<int>(high);
  return true;
}

absl::StatusOr<Schema> StringSchema(const Schema& keywords, Rigor rigor) {
  const Schema plain = {{"type", "string"}};
  Schema bounded = plain;
  if (!CopyCounts(keywords, "minLength", "maxLength", bounded)) return Schema(false);
  const Schema formatted = FormatSchema(keywords.value("format", ""));
  if (keywords.contains("pattern")) {
    auto pattern = PreparePattern(keywords["pattern"].get<std::string>(), PatternUse::kInSchema);
    if (pattern.ok()) {
      std::optional<std::string> fitted = *pattern;
      if (bounded != plain) {
        std::optional<int64_t> most;
        if (bounded.contains("maxLength")) most = bounded["maxLength"].get<int64_t>();
        fitted = WithLength(*pattern, bounded.value("minLength", 0), most);
      }
      if (!fitted) {
        SPILLWAY_RETURN_IF_ERROR(
            CannotEnforce(rigor, "'minLength' or 'maxLength' beside a compound 'pattern'"));
      }
      return Schema({{"type", "string"}, {"pattern", fitted.value_or(*pattern)}});
    }
    // Some generators spell a format out as a pattern too, with lookaheads.
    if (formatted.is_null() && rigor == Rigor::kRefuse) return pattern.status();
  }
  return formatted.is_null() ? bounded : formatted;
}

absl::StatusOr<Schema> NumberSchema(const Schema& keywords, bool whole, Rigor rigor) {
  // The multiples of an integer are integers.
  const double factor = keywords.value("multipleOf", 0.0);
  whole = whole || (factor > 0 && factor == std::trunc(factor));
  Schema schema = {{"type", whole ? "integer" : "number"}};
  for (const std::string name : {"minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"}) {
    if (!keywords.contains(name)) continue;
    const int inward = name.ends_with("inimum") ? 1 : -1;
    const auto value = keywords[name].get<double>();
    if (value * inward >= kFarthestBound) {
      SPILLWAY_RETURN_IF_ERROR(CannotEnforce(rigor, fmt::format("a '{}' beyond 9e18", name)));
    } else if (whole) {
      const int64_t bound = WholeBound(keywords[name], inward, name.starts_with("exclusive"));
      Schema& kept = schema[inward > 0 ? "minimum" : "maximum"];
      if (kept.is_null() || bound * inward > kept.get<int64_t>() * inward) kept = bound;
    } else {
      schema[name] = std::clamp(value, -kFarthestBound, kFarthestBound);
    }
  }
  if (schema.contains("minimum") && schema.contains("maximum") &&
      schema["minimum"] > schema["maximum"]) {
    return Schema(false);
  }
  if (whole) {
    SPILLWAY_RETURN_IF_ERROR(CopyFactor(keywords, rigor, schema));
  } else if (keywords.contains("multipleOf")) {
    SPILLWAY_RETURN_IF_ERROR(CannotEnforce(rigor, "a fractional 'multipleOf'"));
  }
  return schema;
}

Schema EnumSchema(const Schema& keywords) {
  Schema values = Schema::array();
  for (const Schema& value : keywords["enum"]) {
    const bool typed = !keywords.contains("type") || AdmitsType(keywords["type"], value);
    if (typed && IsWithinBounds(keywords, value)) values.push_back(value);
  }
  if (values.empty()) return Schema(false);
  if (values.size() > kLongestPlainEnum && std::ranges::all_of(values, NeedsNoEscapes)) {
    return {{"type", "string"}, {"pattern", PatternOfWords(values)}};
  }
  return {{"enum", std::move(values)}};
}

}  // namespace spillway
