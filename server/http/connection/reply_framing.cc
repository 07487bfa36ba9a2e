#include "server/http/connection/reply_framing.h"

#include "server/http/connection/request_parser.h"

namespace spillway {

std::string ResponseHead(const HttpResponse& response, std::string_view headers) {
  return fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\n{}{}\r\n",
                     response.status, ReasonPhrase(response.status), response.content_type,
                     response.body.size(), response.extra_headers, headers);
}

std::string EventStreamHead(bool chunked, std::string_view headers) {
  // X-Accel-Buffering keeps nginx from holding events back.
  return fmt::format(
      "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nCache-Control: no-cache\r\n"
      "X-Accel-Buffering: no\r\n{}{}\r\n",
      chunked ? "Transfer-Encoding: chunked\r\n" : "", headers);
}

std::string InChunks(std::string_view text, bool last) {
  // A chunk of no bytes ends the body.
  std::string chunks = text.empty() ? "" : fmt::format("{:x}\r\n{}\r\n", text.size(), text);
  if (last) chunks += "0\r\n\r\n";
  return chunks;
}

}  // namespace spillway
