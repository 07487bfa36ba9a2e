#include "server/http/connection/request_parser.h"

#include <boost/beast/core/string.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/status.hpp>
#include <boost/beast/http/string_body.hpp>
#include <utility>

#include "server/service/errors.h"
#include "server/service/request_limits.h"

namespace spillway {
namespace {

namespace http = boost::beast::http;

constexpr uint32_t kMaxHeadBytes = 32 << 10;

// Beast's own reader reserves the declared length at once, which a client need never send.
struct GrowingBody : http::string_body {
  struct reader : http::string_body::reader {  // NOLINT(readability-identifier-naming)
    using http::string_body::reader::reader;
    static void init(const boost::optional<uint64_t>& /*length*/, boost::beast::error_code& error) {
      error = {};
    }
  };
};

HttpError ParseFailure(const boost::beast::error_code& error) {
  if (error == http::error::body_limit) {
    const absl::Status too_large =
        InvalidArgument("the body is larger than {} MiB; send less", kMaxRequestBytes >> 20);
    return {WithErrorCode(too_large, "request_too_large"), 413};
  }
  if (error == http::error::header_limit) {
    return {InvalidArgument("the headers are larger than {} KiB; send less", kMaxHeadBytes >> 10),
            431};
  }
  return {InvalidArgument("malformed request ({}); send HTTP/1.1 without TLS", error.message())};
}

}  // namespace

struct RequestParser::State {
  State() {
    parser.header_limit(kMaxHeadBytes);
    parser.body_limit(kMaxRequestBytes);
  }

  http::request_parser<GrowingBody> parser;
};

RequestParser::RequestParser() : state_(std::make_unique<State>()) {}

RequestParser::~RequestParser() = default;

std::optional<HttpError> RequestParser::Consume(std::string& input) {
  size_t used = 0;
  boost::beast::error_code error;
  while (!error && used < input.size() && !done()) {
    used += state_->parser.put(boost::asio::const_buffer(&input[used], input.size() - used), error);
  }
  input.erase(0, used);
  if (error && error != http::error::need_more) return ParseFailure(error);
  // Beast puts no bound on a chunk's header or on trailers.
  if (!done() && input.size() > kMaxHeadBytes) return ParseFailure(http::error::header_limit);
  return std::nullopt;
}

bool RequestParser::has_begun() const { return state_->parser.got_some(); }

bool RequestParser::has_head() const { return state_->parser.is_header_done(); }

bool RequestParser::done() const { return state_->parser.is_done(); }

bool RequestParser::expects_continue() const {
  return boost::beast::iequals(state_->parser.get()[http::field::expect], "100-continue");
}

bool RequestParser::keep_alive() const { return accepts_chunks() && state_->parser.keep_alive(); }

bool RequestParser::accepts_chunks() const { return state_->parser.get().version() >= 11; }

std::string RequestParser::path() const {
  const auto target = state_->parser.get().target();
  return std::string(target.substr(0, target.find('?')));
}

std::string RequestParser::Header(const char* name) const {
  return std::string(state_->parser.get()[name]);
}

bool RequestParser::is_post() const { return state_->parser.get().method() == http::verb::post; }

bool RequestParser::is_options() const {
  return state_->parser.get().method() == http::verb::options;
}

size_t RequestParser::body_bytes() const { return state_->parser.get().body().size(); }

HttpRequest RequestParser::Take() {
  auto& message = state_->parser.get();
  HttpRequest request{.method = std::string(message.method_string()),
                      .path = path(),
                      .body = std::move(message.body())};
  Reset();
  return request;
}

void RequestParser::Reset() { state_ = std::make_unique<State>(); }

std::string ReasonPhrase(int http_status) {
  return std::string(http::obsolete_reason(http::int_to_status(http_status)));
}

}  // namespace spillway
