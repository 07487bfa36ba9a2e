#include "server/http/cors.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

bool HoldsOnly(std::string_view text, std::string_view punctuation) {
  return std::ranges::all_of(text, [&](char byte) {
    return absl::ascii_isalnum(byte) || punctuation.find(byte) != std::string_view::npos;
  });
}

bool IsOrigin(std::string_view text) {
  const size_t divide = text.find("://");
  return divide != std::string_view::npos && divide > 0 && divide + 3 < text.size() &&
         HoldsOnly(text.substr(0, divide), "+-.") && HoldsOnly(text.substr(divide + 3), "-._:[]");
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ParseOrigins(std::string_view text) {
  std::vector<std::string> origins = absl::StrSplit(std::string(text), ',');
  for (std::string& origin : origins) {
    // Browsers send it in lower case, and without the slash that an address bar shows.
    origin = absl::AsciiStrToLower(absl::StripAsciiWhitespace(origin));
    if (origin.ends_with('/')) origin.pop_back();
    if (origin != "*" && !IsOrigin(origin)) {
      return InvalidArgument("{} is not an origin; give one like https://example.com:3000, or *",
                             Printable(origin));
    }
  }
  return origins;
}

bool AllowsOrigin(std::span<const std::string> allowed, std::string_view origin) {
  return std::ranges::any_of(
      allowed, [&](const std::string& entry) { return entry == "*" || entry == origin; });
}

std::string CorsHeaders(std::span<const std::string> allowed, std::string_view origin) {
  if (allowed.empty()) return "";
  if (!AllowsOrigin(allowed, origin)) return "Vary: Origin\r\n";
  // The client's text is repeated only where it equals ours.
  return fmt::format(
      "Vary: Origin\r\nAccess-Control-Allow-Origin: {}\r\n"
      "Access-Control-Expose-Headers: X-Request-Id, Retry-After\r\n",
      AllowsOrigin(allowed, "*") ? "*" : origin);
}

HttpResponse PreflightResponse(std::string_view wanted_headers) {
  // SDKs add headers of their own, and a wildcard would not cover Authorization.
  const bool are_names = !wanted_headers.empty() && HoldsOnly(wanted_headers, "-_., ");
  return {.content_type = "text/plain",
          .extra_headers = fmt::format("Access-Control-Allow-Methods: GET, POST\r\n"
                                       "Access-Control-Allow-Headers: {}\r\n"
                                       "Access-Control-Max-Age: 600\r\n",
                                       are_names ? wanted_headers : "Authorization, Content-Type")};
}

}  // namespace spillway
