#include "engine/checkpoint/lenient_json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/sizes.h"

namespace spillway {
namespace {

constexpr size_t kLargestJson = 100 * kMiB;  // the safetensors format's limit on its header
constexpr int kDeepestJson = 64;

// The length of the string literal that starts `text`, or of all of it if the literal never ends.
size_t StringLiteralLength(std::string_view text) {
  size_t end = 1;
  while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
  return std::min(end + 1, text.size());
}

}  // namespace

absl::StatusOr<std::string> ToStrictJson(std::string_view text) {
  constexpr std::string_view kInfinity = "Infinity";
  constexpr std::string_view kNotANumber = "NaN";
  std::string strict;
  strict.reserve(text.size());
  int depth = 0;
  while (!text.empty()) {
    size_t length = text[0] == '"' ? StringLiteralLength(text) : 1;
    if (text.starts_with(kInfinity)) {
      strict += "1e308";
      length = kInfinity.size();
    } else if (text.starts_with(kNotANumber)) {
      strict += "null";
      length = kNotANumber.size();
    } else {
      strict += text.substr(0, length);
    }
    if (text[0] == '{' || text[0] == '[') ++depth;
    if (text[0] == '}' || text[0] == ']') --depth;
    if (depth > kDeepestJson) return InvalidArgument("nests deeper than {} levels", kDeepestJson);
    text.remove_prefix(length);
  }
  return strict;
}

absl::StatusOr<nlohmann::json> ParseLenientJsonObject(std::string_view text) {
  if (text.size() > kLargestJson) {
    return InvalidArgument("is larger than {}", FormatBytes(kLargestJson));
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return InvalidArgument("is UTF-16, not UTF-8");
  }
  SPILLWAY_ASSIGN_OR_RETURN(const std::string strict, ToStrictJson(text));
  try {
    nlohmann::json value = nlohmann::json::parse(strict);
    if (!value.is_object()) return InvalidArgument("is not a JSON object");
    return absl::StatusOr<nlohmann::json>(absl::in_place, std::move(value));
  } catch (const nlohmann::json::parse_error& error) {
    const std::string_view before = std::string_view(strict).substr(0, error.byte);
    return InvalidArgument("is not valid JSON at line {}", std::ranges::count(before, '\n') + 1);
  } catch (const nlohmann::json::exception&) {
    return InvalidArgument("holds a number that is too large");
  }
}

}  // namespace spillway
