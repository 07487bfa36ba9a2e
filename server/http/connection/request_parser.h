#pragma once

#include <memory>
#include <optional>
#include <string>

#include "server/api/exchange.h"

namespace spillway {

// Parses one HTTP/1 request as its bytes arrive. It keeps Beast, which is slow to compile, out of
// the other files.
class RequestParser {
 public:
  RequestParser();
  ~RequestParser();

  // Takes what it can from the front of `input`. Returns the answer to a request that is malformed
  // or too large, after which the connection is of no more use.
  std::optional<HttpResponse> Consume(std::string& input);

  [[nodiscard]] bool has_begun() const;
  [[nodiscard]] bool has_head() const;
  [[nodiscard]] bool done() const;

  // These need the head.
  [[nodiscard]] bool expects_continue() const;
  [[nodiscard]] bool keep_alive() const;
  [[nodiscard]] bool accepts_chunks() const;
  [[nodiscard]] std::string path() const;
  [[nodiscard]] std::string Header(const char* name) const;  // empty if there is none
  [[nodiscard]] bool is_post() const;
  [[nodiscard]] bool is_options() const;
  [[nodiscard]] size_t body_bytes() const;  // so far

  // Once done. It leaves the parser ready for the next request.
  HttpRequest Take();
  // Frees what has come of a request.
  void Reset();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// "Not Found" for 404.
std::string ReasonPhrase(int http_status);

}  // namespace spillway
