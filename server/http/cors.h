#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "server/http/messages.h"

namespace spillway {

// Parses comma-separated origins such as "https://example.com:3000" or "*".
absl::StatusOr<std::vector<std::string>> ParseOrigins(std::string_view text);

bool AllowsOrigin(std::span<const std::string> allowed, std::string_view origin);

// Where a connection has reached the server.
struct OwnAddress {
  std::string name;  // as --host gave it
  std::string ip;
  int port = 0;
};

// Whether a page from `origin` came from this server. `host` is the request's Host header.
bool IsOwnOrigin(std::string_view origin, std::string_view host, const OwnAddress& own);

// The same for a page that reaches the server through a proxy or a container's port mapping, under
// an address that the server cannot know. `fetch_site` is the request's Sec-Fetch-Site header.
bool IsForwardedOrigin(std::string_view origin, std::string_view host, std::string_view fetch_site);

// The header lines that let a page from `origin` read a reply, if it is among those allowed.
std::string CorsHeaders(std::span<const std::string> allowed, std::string_view origin);

// The answer to a browser that asks whether a page may send these headers. It goes with
// CorsHeaders, without which it permits nothing.
HttpResponse PreflightResponse(std::string_view wanted_headers);

}  // namespace spillway
