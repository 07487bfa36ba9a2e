#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/http/messages.h"

namespace spillway {

// Parses one HTTP/1 request as its bytes arrive. It keeps Beast, which is slow to compile, out of
// the other files.
class RequestParser {
 public:
  RequestParser();
  ~RequestParser();

  // Takes what it can from the front of `input`. Returns an error for a request that is malformed
  // or too large, after which the connection must be closed.
  std::optional<HttpError> Consume(std::string& input);

  [[nodiscard]] bool has_begun() const;
  [[nodiscard]] bool has_head() const;
  [[nodiscard]] bool done() const;
  [[nodiscard]] std::string path() const;  // empty until the request line is parsed

  // These need the head.
  [[nodiscard]] bool expects_continue() const;
  [[nodiscard]] bool keep_alive() const;
  [[nodiscard]] bool accepts_chunks() const;
  [[nodiscard]] std::string Header(const char* name) const;  // empty if there is none
  [[nodiscard]] bool is_post() const;
  [[nodiscard]] bool is_options() const;
  [[nodiscard]] size_t body_bytes() const;  // so far

  // Returns a request that is done, and leaves the parser ready for the next one.
  HttpRequest Take();
  // Frees what has arrived of a request.
  void Reset();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// "Not Found" for 404.
std::string ReasonPhrase(int http_status);

}  // namespace spillway
