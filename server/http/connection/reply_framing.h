#pragma once

#include <string>
#include <string_view>

#include "server/api/exchange.h"

// HTTP/1.1 around a reply's body. `headers` are further lines, each with its line break.

namespace spillway {

std::string ResponseHead(const HttpResponse& response, std::string_view headers);
std::string EventStreamHead(bool chunked, std::string_view headers);
// The next part of a chunked body, which may be empty.
std::string InChunks(std::string_view text, bool last);

}  // namespace spillway
