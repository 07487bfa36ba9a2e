// The libFuzzer target for requests. Each input is tried as the bytes of a connection, and as the
// body of every route. What is accepted gets a reply, which has to be valid JSON.

#include <nlohmann/json.hpp>

#include "server/api/openai/openai.h"
#include "server/http/connection/request_parser.h"
#include "server/http/generation_handler.h"
#include "server/http/routes.h"
#include "tests/unit/support/toy_tokenizers.h"

namespace spillway {
namespace {

class CheckingSink final : public ResponseSink {
 public:
  void Send(HttpResponse response) override {
    SPILLWAY_CHECK(!ended && nlohmann::json::accept(response.body));
    status = response.status;
    ended = true;
  }

  void SendEvents(std::string events, bool last) override {
    SPILLWAY_CHECK(!ended && (events.empty() || events.ends_with("\n\n")));
    for (std::string_view rest = events; !rest.empty(); rest.remove_prefix(rest.find('\n') + 1)) {
      const std::string_view line = rest.substr(0, rest.find('\n'));
      if (line.empty() || line == ": keep-alive" || line == "data: [DONE]") continue;
      SPILLWAY_CHECK(line.starts_with("event: ") ||
                     (line.starts_with("data: ") && nlohmann::json::accept(line.substr(6))));
    }
    ended = last;
  }

  int status = 200;
  bool ended = false;
};

const ServedModel& ToyModel() {
  static const ServedModel kModel{.name = "toy", .tokenizer = ToyTokenizer(ByteLevelFile())};
  return kModel;
}

// Every kind of piece, made of the input's own last bytes.
std::vector<ReplyChoice> AnswerFrom(std::string_view input) {
  const std::string text(input.substr(input.size() - std::min<size_t>(input.size(), 12)));
  const ReplyToken token{.id = static_cast<uint8_t>(input.size()), .logprob = -1, .top = {{7, -2}}};
  return {{.tokens = {token}, .generated_tokens = 1, .reasoning = text},
          {.text = text, .tokens = {token}, .generated_tokens = 1},
          {.tool_calls = {{.index = 0, .id = "a", .name = text}}},
          {.tool_calls = {{.index = 0, .arguments = text}, {.index = 1, .id = "b", .name = "f"}}},
          {.finish = static_cast<FinishReason>(input.size() % 3), .stop_string = text}};
}

void FuzzGeneration(const Dialect& dialect, std::string_view input) {
  const auto sink = std::make_shared<CheckingSink>();
  GenerationHandler handler(
      dialect, sink, std::make_shared<RequestRecord>("http", input),
      std::make_shared<Ticket>(std::make_shared<MemoryAccount>(size_t{1} << 30), 0, ""));
  const absl::StatusOr<GenerationRequest> request = handler.Read(input, ToyModel());
  if (!request.ok()) {
    handler.Write({.end = request.status()});
    SPILLWAY_CHECK(sink->status == 400);
  } else if (request->stream) {
    handler.Write({});
    for (const ReplyChoice& piece : AnswerFrom(input)) handler.Write({.choices = {piece}});
    handler.Write({.end = input.size() % 5 == 0 ? absl::InternalError("lost") : absl::OkStatus()});
  } else {
    ReplyChoice whole;
    for (const ReplyChoice& piece : AnswerFrom(input)) AppendPiece(piece, whole);
    handler.Write({.choices = {whole}, .end = absl::OkStatus()});
  }
  SPILLWAY_CHECK(sink->ended);
}

void CheckRefusal(const absl::Status& status) {
  if (status.ok()) return;
  const HttpResponse response = ErrorResponse(kChatDialect, {status});
  SPILLWAY_CHECK(response.status == 400 && nlohmann::json::accept(response.body));
}

void FuzzConnection(std::string_view input) {
  constexpr size_t kReadBytes = 61;
  RequestParser parser;
  std::string unread;
  for (size_t at = 0; at < input.size(); at += kReadBytes) {
    unread += input.substr(at, kReadBytes);
    if (const std::optional<HttpError> refusal = parser.Consume(unread)) {
      const HttpResponse response = ErrorResponse(DialectOf(parser.path()), *refusal);
      SPILLWAY_CHECK(response.status / 100 == 4 && nlohmann::json::accept(response.body));
      return;
    }
    if (parser.done()) SPILLWAY_CHECK(parser.Take().body.size() < input.size());
  }
}

}  // namespace
}  // namespace spillway

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  for (const char* path :
       {"/v1/completions", "/v1/chat/completions", "/v1/responses", "/v1/messages"}) {
    spillway::FuzzGeneration(spillway::DialectOf(path), input);
  }
  spillway::CheckRefusal(spillway::ReadTokenizeRequest(input).status());
  spillway::CheckRefusal(spillway::ReadDetokenizeRequest(input).status());
  spillway::FuzzConnection(input);
  return 0;
}
