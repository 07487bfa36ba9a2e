#include "server/http/cors.h"

#include <arpa/inet.h>

#include <algorithm>
#include <array>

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

// An authority is a host with an optional port.
bool IsIpAuthority(std::string_view authority) {
  in6_addr parsed{};
  if (authority.starts_with('[')) {
    const std::string ip(authority.substr(1, authority.find(']') - 1));
    return inet_pton(AF_INET6, ip.c_str(), &parsed) == 1;
  }
  const std::string ip(authority.substr(0, authority.find(':')));
  return inet_pton(AF_INET, ip.c_str(), &parsed) == 1;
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

// With DNS rebinding, a stranger's name points at this server and Origin agrees with Host. So only
// names that nobody else can hold count. Behind a tunnel or a container's port mapping, the port is
// the one in Host.
bool IsOwnOrigin(std::string_view origin, std::string_view host, const OwnAddress& own) {
  const bool encrypted = origin.starts_with("https://");
  if (!encrypted && !origin.starts_with("http://")) return false;
  const std::string_view authority = origin.substr(origin.find("//") + 2);
  const bool usual_port = own.port == (encrypted ? 443 : 80);
  const std::array<std::string, 5> names = {"localhost", "127.0.0.1", "::1", own.ip,
                                            absl::AsciiStrToLower(own.name)};
  return std::ranges::any_of(names, [&](const std::string& name) {
    const std::string written = name.find(':') == std::string::npos ? name : '[' + name + ']';
    if (authority == written) return usual_port || authority == host;
    return authority == fmt::format("{}:{}", written, own.port) ||
           (authority == host && authority.starts_with(written + ':'));
  });
}

// The browser must be calling the page's own origin, and that must be one that cannot be rebound:
// an IP address, localhost, or a name that a certificate vouches for. Browsers send Sec-Fetch-Site
// only over TLS and to loopback, and no page can set it.
bool IsForwardedOrigin(std::string_view origin, std::string_view host,
                       std::string_view fetch_site) {
  const bool same_origin = fetch_site == "same-origin";
  if (origin.starts_with("https://")) return same_origin;
  if (!origin.starts_with("http://")) return false;
  const std::string_view authority = origin.substr(origin.find("//") + 2);
  if (authority.substr(0, authority.find(':')) == "localhost") return same_origin;
  return IsIpAuthority(authority) && (same_origin || authority == host);
}

std::string CorsHeaders(std::span<const std::string> allowed, std::string_view origin) {
  if (allowed.empty()) return "";
  if (!AllowsOrigin(allowed, origin)) return "Vary: Origin\r\n";
  // The client's origin is echoed only if it equals an allowed one.
  return fmt::format(
      "Vary: Origin\r\nAccess-Control-Allow-Origin: {}\r\n"
      "Access-Control-Expose-Headers: X-Request-Id, Request-Id, Retry-After\r\n",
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
