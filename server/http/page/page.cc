#include "server/http/page/page.h"

#include <algorithm>
#include <string>

#include "server/http/page/embedded_files.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

// The page never turns a model's text into markup. If it did, the browser would still run no script
// from it and contact no other host. A DNS prefetch would tell a host that a link to it was shown.
constexpr const char* kPageHeaders =
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'\r\n"
    "X-Content-Type-Options: nosniff\r\n"
    "X-DNS-Prefetch-Control: off\r\n"
    "Referrer-Policy: same-origin\r\n"
    "Cache-Control: no-cache\r\n";

const char* ContentTypeOf(std::string_view name) {
  if (name.ends_with(".html")) return "text/html; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/javascript; charset=utf-8";
}

}  // namespace

absl::StatusOr<HttpResponse> AnswerPage(const Service& /*service*/, const HttpRequest& request) {
  const std::string_view path = request.path;
  const std::string_view name = path == "/" ? "index.html" : path.substr(kPageFilePrefix.size());
  const auto files = EmbeddedFiles();
  const auto found = std::ranges::find(files, name, &EmbeddedFile::name);
  if (found == files.end()) {
    return absl::NotFoundError(fmt::format("the page has no file {}; open /", Printable(name)));
  }
  return HttpResponse{.body = std::string(found->bytes),
                      .content_type = ContentTypeOf(name),
                      .extra_headers = kPageHeaders};
}

}  // namespace spillway
