#include "server/api/responses/responses.h"

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/json_text.h"
#include "server/api/openai/openai.h"
#include "server/api/openai/read_conversation.h"
#include "server/api/openai/read_tools.h"
#include "server/api/read_settings.h"
#include "server/api/responses/read_request.h"
#include "server/api/responses/response_writer.h"
#include "server/api/unsupported_fields.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

// The server stores no responses or conversations.
void RefuseStatefulFields(const Fields& fields) {
  for (const char* key : {"previous_response_id", "conversation", "prompt"}) {
    if (!fields.AsksFor(key)) continue;
    fields.Reject(key, "is not supported, as this server stores nothing; send all items in input");
  }
  fields.Refuse({"background", "background_options", "context_management"});
  fields.Section("prompt_cache_options").Refuse({"prewarm"});
}

// The other values of `include` concern tools and items that this server never produces.
std::optional<int64_t> ReadResponseLogprobs(const Fields& fields) {
  const std::vector<std::string> include = fields.Strings("include");
  const int64_t top = ReadTopLogprobs(fields);
  const bool included = std::ranges::find(include, "message.output_text.logprobs") != include.end();
  return included || top > 0 ? std::optional(top) : std::nullopt;
}

bool ReadTruncation(const Fields& fields) {
  const std::string truncation = fields.String("truncation").value_or("disabled");
  if (truncation != "auto" && truncation != "disabled") {
    fields.Reject("truncation", fmt::format("is {}; use disabled", Printable(truncation)));
  }
  return truncation == "auto";
}

template <typename Value>
std::string NumberOrNull(const std::optional<Value>& value) {
  return value ? OrderedJson(*value).dump() : "null";
}

// A function that was named in chat's shape is echoed in the shape of the Responses API.
std::string EchoToolReference(const Fields& reference) {
  const std::optional<Fields> nested = reference.Object("function");
  if (!nested && reference.Has("type")) return reference.json().dump();
  return fmt::format(R"({{"type":"function","name":{}}})",
                     QuoteOrNull(nested.value_or(reference).String("name")));
}

std::string EchoToolChoice(const Fields& fields, const ToolChoice& choice) {
  if (choice.mode == ToolChoice::Mode::kNone) return R"("none")";
  const char* mode = choice.mode == ToolChoice::Mode::kAuto ? R"("auto")" : R"("required")";
  if (choice.names.empty()) return mode;
  const Fields given = fields.Section("tool_choice");
  if (given.String("type") != "allowed_tools") return EchoToolReference(given);
  const std::string tools =
      JoinJson(DetailsOf(given, "allowed_tools").Objects("tools"), EchoToolReference);
  return fmt::format(R"({{"type":"allowed_tools","mode":{},"tools":[{}]}})", mode, tools);
}

std::string EchoFormat(const Fields& format, const AnswerFormat& understood) {
  if (understood.kind == AnswerFormat::Kind::kJsonObject) return R"({"type":"json_object"})";
  const std::optional<std::string> schema = DetailsOf(format, "json_schema").ObjectText("schema");
  if (!schema || understood.kind != AnswerFormat::Kind::kJsonSchema) return R"({"type":"text"})";
  return fmt::format(
      R"({{"type":"json_schema","name":{},"description":{},"schema":{},"strict":{}}})",
      Quote(format.String("name").value_or("response")), QuoteOrNull(format.String("description")),
      *schema, BoolOrNull(format.Bool("strict")));
}

// Writes the members with which a response object repeats its request, as the request was
// understood. `tools` is the entries of that list.
std::string EchoSettings(const Fields& fields, const GenerationRequest& request,
                         std::string_view tools) {
  const auto& conversation = std::get<Conversation>(request.prompts.front());
  return fmt::format(
      R"("instructions":{},"tools":[{}],"tool_choice":{},"parallel_tool_calls":{},)"
      R"("text":{{"format":{}}},"reasoning":{{"effort":{},"summary":null}},"temperature":{},)"
      R"("top_p":{},"max_output_tokens":{},"top_logprobs":{},"metadata":{},"user":{},)"
      R"("store":false,"background":false,"previous_response_id":null,"truncation":"disabled")",
      QuoteOrNull(fields.String("instructions")), tools,
      EchoToolChoice(fields, conversation.tool_choice),
      fields.Bool("parallel_tool_calls").value_or(true),
      EchoFormat(fields.Section("text").Section("format"), request.format),
      QuoteOrNull(fields.Section("reasoning").String("effort")),
      NumberOrNull(request.sampling.temperature), NumberOrNull(request.sampling.top_p),
      NumberOrNull(request.stopping.max_tokens), request.output.logprobs.value_or(0),
      fields.ObjectText("metadata").value_or("{}"), QuoteOrNull(fields.String("user")));
}

ParsedRequest ReadResponseRequest(const Fields& fields, const ServedModel& model) {
  RefuseStatefulFields(fields);
  RefuseUnsupportedFields(fields);
  GenerationRequest request = ReadSettings(fields, /*fallback_max_tokens=*/std::nullopt);
  request.output.logprobs = ReadResponseLogprobs(fields);
  if (request.n != 1) {
    fields.Reject("n", "must be 1, as a response holds one answer; use /v1/chat/completions");
  }
  ResponseTools tools = ReadResponseTools(fields);
  Conversation conversation{.messages = ReadInput(fields, tools.catalog),
                            .tools = std::move(tools.functions),
                            .tool_choice = std::move(tools.choice)};
  ReadTemplateOptions(fields, conversation);
  request.prompts.emplace_back(std::move(conversation));
  ResponseStyle style{.echoed_settings = EchoSettings(fields, request, tools.echoed),
                      .catalog = std::move(tools.catalog),
                      .stream = request.stream,
                      .logprobs = request.output.logprobs.has_value(),
                      .asks_truncation = ReadTruncation(fields)};
  // The writer keeps one copy of the settings, and a stream's first two events each have one.
  const size_t echoed_bytes = 3 * style.echoed_settings.size();
  return {.request = std::move(request),
          .writer = std::make_unique<ResponseWriter>(model, std::move(style)),
          .echoed_bytes = echoed_bytes,
          .repeats_output = true};
}

absl::StatusOr<ParsedRequest> ReadResponseBody(std::string_view body, const ServedModel& model) {
  return ReadBody(body, [&](const Fields& fields) { return ReadResponseRequest(fields, model); });
}

}  // namespace

const Dialect kResponsesDialect = {ReadResponseBody, OpenAiErrorBody};

}  // namespace spillway
