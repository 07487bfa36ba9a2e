#include "server/http/routes.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <functional>
#include <optional>
#include <utility>

#include "server/api/anthropic/anthropic.h"
#include "server/api/openai/openai.h"
#include "server/api/responses/responses.h"
#include "server/http/cors.h"
#include "server/http/generation_handler.h"
#include "server/http/page/page.h"
#include "server/service/admission/json_bounds.h"
#include "server/service/catch_exceptions.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

constexpr std::string_view kModelPathPrefix = "/v1/models/";

using Answer = absl::StatusOr<HttpResponse>;

Answer AnswerLive(const Service& /*service*/, const HttpRequest& /*request*/) {
  return HttpResponse{.body = R"({"status":"ok"})"};
}

Answer AnswerHealth(const Service& service, const HttpRequest& request) {
  SPILLWAY_RETURN_IF_ERROR(service.health());
  return AnswerLive(service, request);
}

Answer AnswerMetrics(const Service& service, const HttpRequest& /*request*/) {
  return HttpResponse{.body = service.RenderMetrics(),
                      .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

Answer AnswerModels(const Service& service, const HttpRequest& /*request*/) {
  SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model, service.FindModel());
  return HttpResponse{.body = WriteModelList(*model)};
}

std::string PercentDecode(std::string_view text) {
  std::string decoded;
  for (size_t i = 0; i < text.size(); ++i) {
    const char* digits = text.data() + i + 1;
    unsigned char byte = 0;
    if (text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      decoded += static_cast<char>(byte);
      i += 2;
    } else {
      decoded += text[i];
    }
  }
  return decoded;
}

Answer AnswerModel(const Service& service, const HttpRequest& request) {
  const std::string name = PercentDecode(request.path.substr(kModelPathPrefix.size()));
  SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model, service.FindModel(name));
  return HttpResponse{.body = WriteModel(*model)};
}

Answer AnswerTokenize(const Service& service, const HttpRequest& request) {
  SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model, service.FindModel());
  SPILLWAY_ASSIGN_OR_RETURN(const TokenizeRequest asked, ReadTokenizeRequest(request.body));
  SPILLWAY_ASSIGN_OR_RETURN(const TokenIds ids, service.Tokenize(asked, **request.ticket));
  return HttpResponse{.body = WriteTokenized(ids, *model)};
}

Answer AnswerDetokenize(const Service& service, const HttpRequest& request) {
  SPILLWAY_ASSIGN_OR_RETURN(const DetokenizeRequest asked, ReadDetokenizeRequest(request.body));
  SPILLWAY_ASSIGN_OR_RETURN(const std::string text, service.Detokenize(asked, **request.ticket));
  return HttpResponse{.body = WriteDetokenized(text)};
}

Answer AnswerTokenCount(const Service& service, const HttpRequest& request) {
  SPILLWAY_ASSIGN_OR_RETURN(std::string count,
                            CountMessageTokens(service, request.body, **request.ticket));
  return HttpResponse{.body = std::move(count)};
}

// A GET is answered on the I/O thread, so that no backlog of work can delay it.
struct Endpoint {
  std::string_view method;
  std::string_view path;  // a prefix, if it ends in a slash and is not the root
  // It writes the route's errors. If there is no `answer`, the route generates in this dialect.
  const Dialect* dialect = &kCompletionsDialect;
  Answer (*answer)(const Service&, const HttpRequest&) = nullptr;
  bool is_probe = false;   // needs no key, is answered during a drain, and is not logged
  bool is_polled = false;  // is logged only if its key or origin is refused
};

constexpr auto kEndpoints = std::to_array<Endpoint>({
    {.method = "POST", .path = "/v1/completions", .dialect = &kCompletionsDialect},
    {.method = "POST", .path = "/v1/chat/completions", .dialect = &kChatDialect},
    {.method = "POST", .path = "/v1/responses", .dialect = &kResponsesDialect},
    {.method = "POST", .path = "/v1/messages", .dialect = &kAnthropicDialect},
    {.method = "POST",
     .path = "/v1/messages/count_tokens",
     .dialect = &kAnthropicDialect,
     .answer = AnswerTokenCount},
    {.method = "POST", .path = "/tokenize", .answer = AnswerTokenize},
    {.method = "POST", .path = "/detokenize", .answer = AnswerDetokenize},
    {.method = "GET", .path = "/v1/models", .answer = AnswerModels},
    {.method = "GET", .path = kModelPathPrefix, .answer = AnswerModel},
    {.method = "GET", .path = "/health", .answer = AnswerHealth, .is_probe = true},
    {.method = "GET", .path = "/health/live", .answer = AnswerLive, .is_probe = true},
    {.method = "GET", .path = "/metrics", .answer = AnswerMetrics, .is_probe = true},
    {.method = "GET", .path = "/status", .answer = AnswerStatus, .is_polled = true},
    {.method = "GET", .path = "/", .answer = AnswerPage, .is_probe = true},
    {.method = "GET", .path = kPageFilePrefix, .answer = AnswerPage, .is_probe = true},
});

const Endpoint* FindEndpoint(std::string_view path) {
  const auto* found = std::ranges::find_if(kEndpoints, [&](const Endpoint& endpoint) {
    const bool is_prefix = endpoint.path.ends_with('/') && endpoint.path != "/";
    return is_prefix ? path.starts_with(endpoint.path) : path == endpoint.path;
  });
  return found == kEndpoints.end() ? nullptr : found;
}

// Routes that other servers have, by a word in their path.
struct UnservedRoute {
  std::string_view word;
  std::string_view what;
};

constexpr auto kUnservedRoutes = std::to_array<UnservedRoute>({
    {"/embed", "embeddings are"},
    {"/rerank", "reranking is"},
    {"/images", "images are"},
    {"/audio", "audio is"},
});

// A route that takes a name or a file under it is listed by its parent.
std::string ListRoutes() {
  std::string list;
  std::string_view method;
  for (const Endpoint& endpoint : kEndpoints) {
    if (endpoint.path.ends_with('/') && endpoint.path != "/") continue;
    const bool is_new_method = std::exchange(method, endpoint.method) != endpoint.method;
    list += is_new_method ? fmt::format("{}{} ", list.empty() ? "" : " and ", method) : ", ";
    list += endpoint.path;
  }
  return list;
}

absl::Status UnknownRoute(std::string_view path) {
  if (path.starts_with("/v1/responses/")) {
    return absl::NotFoundError(
        "this server stores no responses; keep the reply to POST /v1/responses");
  }
  for (const auto& [word, what] : kUnservedRoutes) {
    if (path.find(word) == std::string_view::npos) continue;
    return absl::NotFoundError(
        fmt::format("{} not served here, as this server only generates text; use another for {}",
                    what, Printable(path)));
  }
  std::string_view advice;
  if (path.starts_with("/v1/v1/")) {
    advice = "this client adds /v1 itself, so leave that out of its base URL; ";
  } else if (FindEndpoint(fmt::format("/v1{}", path)) != nullptr) {
    advice = "this client needs a base URL that ends in /v1; ";
  }
  return absl::NotFoundError(fmt::format("there is no route {}; {}the routes are {}",
                                         Printable(path), advice, ListRoutes()));
}

std::optional<HttpResponse> Refusal(const Service& service, const HttpRequest& request,
                                    const Endpoint* endpoint) {
  const Dialect& dialect = DialectOf(request.path);
  if (endpoint == nullptr) return ErrorResponse(dialect, {UnknownRoute(request.path)});
  if (request.method != endpoint->method) {
    const absl::Status error = InvalidArgument("{} is not allowed here; use {}",
                                               Printable(request.method), endpoint->method);
    HttpResponse response = ErrorResponse(dialect, {error, 405});
    response.extra_headers = fmt::format("Allow: {}\r\n", endpoint->method);
    return response;
  }
  if (endpoint->is_probe) return std::nullopt;
  absl::Status admission = request.ticket.status();
  if (request.during_drain) admission.Update(service.health());
  if (!admission.ok()) return ErrorResponse(dialect, {admission});
  return std::nullopt;
}

void Respond(const Dialect& dialect, ResponseSink& sink, const std::function<Answer()>& work) {
  Answer answer = CatchExceptions(work);
  sink.Send(answer.ok() ? *std::move(answer) : ErrorResponse(dialect, {answer.status()}));
}

}  // namespace

bool IsProbePath(std::string_view path) {
  const Endpoint* endpoint = FindEndpoint(path);
  return endpoint != nullptr && endpoint->is_probe;
}

const Dialect& DialectOf(std::string_view path) {
  const Endpoint* endpoint = FindEndpoint(path);
  if (endpoint != nullptr) return *endpoint->dialect;
  return path.find("/messages") != std::string_view::npos ? kAnthropicDialect : kCompletionsDialect;
}

std::shared_ptr<Generation> Route(Service& service, HttpRequest request,
                                  std::shared_ptr<ResponseSink> sink,
                                  const std::shared_ptr<RequestRecord>& record) {
  const Endpoint* found = FindEndpoint(request.path);
  if (found != nullptr) {
    record->route = found->path;
    record->logged = !found->is_probe && !(found->is_polled && request.ticket.ok());
  }
  // Browsers send no key with a preflight.
  if (auto answer = request.preflight ? PreflightResponse(*request.preflight)
                                      : Refusal(service, request, found)) {
    sink->Send(*std::move(answer));
    return nullptr;
  }

  if (found->method == "GET") {
    Respond(*found->dialect, *sink, [&] { return found->answer(service, request); });
    return nullptr;
  }
  const std::shared_ptr<Ticket> ticket = *request.ticket;
  if (found->answer != nullptr) {
    service.Offload(ticket, [&service, found, ticket, request = std::move(request), sink] {
      Respond(*found->dialect, *sink, [&]() -> Answer {
        SPILLWAY_RETURN_IF_ERROR(ticket->status());
        SPILLWAY_RETURN_IF_ERROR(
            ticket->Hold(Ticket::Use::kReading, BytesToReadJson(request.body)));
        return found->answer(service, request);
      });
    });
    return nullptr;
  }
  auto handler =
      std::make_shared<GenerationHandler>(*found->dialect, std::move(sink), record, ticket);
  auto read = [&service, handler,
               request = std::move(request)]() -> absl::StatusOr<GenerationRequest> {
    SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model, service.FindModel());
    return handler->Read(request.body, *model);
  };
  return service.Generate(ticket, std::move(read),
                          [handler](const Update& update) { handler->Write(update); });
}

}  // namespace spillway
