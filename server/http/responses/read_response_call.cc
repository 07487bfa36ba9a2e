#include "server/http/responses/read_response_call.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/http/read_conversation.h"
#include "server/http/read_output_format.h"
#include "server/http/read_settings.h"
#include "server/http/read_tools.h"
#include "server/http/responses/read_input.h"
#include "server/http/responses/stated_settings.h"
#include "server/http/unsupported_fields.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

// What else `include` can name belongs to tools and items that never occur here.
std::optional<int64_t> ReadResponseLogprobs(const Fields& fields) {
  const std::vector<std::string> include = fields.Texts("include");
  const int64_t top = ReadTopLogprobs(fields);
  const bool included = std::ranges::find(include, "message.output_text.logprobs") != include.end();
  return included || top > 0 ? std::optional(top) : std::nullopt;
}

bool ReadTruncation(const Fields& fields) {
  const std::string truncation = fields.Text("truncation").value_or("disabled");
  if (truncation != "auto" && truncation != "disabled") {
    fields.Fail("truncation", fmt::format("is {}; use disabled", Printable(truncation)));
  }
  return truncation == "auto";
}

}  // namespace

absl::StatusOr<ResponseCall> ReadResponseCall(std::string_view body) {
  SPILLWAY_ASSIGN_OR_RETURN(const WireJson json, ParseBody(body));
  absl::Status status;
  const Fields fields(json, status);
  RefuseStatefulFields(fields);
  RefuseUnsupportedFields(fields);
  GenerationRequest request{
      .model = fields.Text("model").value_or(""),
      .sampling = ReadSampling(fields),
      .stopping = ReadStopping(fields, "max_output_tokens"),
      .output = {.logprobs = ReadResponseLogprobs(fields),
                 .skip_special_tokens = fields.Bool("skip_special_tokens").value_or(true),
                 .include_stop_str_in_output =
                     fields.Bool("include_stop_str_in_output").value_or(false)},
      .format = ReadOutputFormat(fields, fields.Section("text"), "format"),
      .stream = fields.Bool("stream").value_or(false)};
  Conversation conversation{
      .messages = ReadInput(fields),
      .template_kwargs = ReadTemplateKwargs(fields, fields.Section("reasoning").Text("effort"))};
  std::vector<size_t> tool_places = ReadResponsesTools(fields, conversation);
  request.prompts.emplace_back(std::move(conversation));
  ResponseStyle style{.stated_settings = StatedSettings(fields, request),
                      .tool_places = std::move(tool_places),
                      .stream = request.stream,
                      .logprobs = request.output.logprobs.has_value(),
                      .asks_truncation = ReadTruncation(fields)};
  SPILLWAY_RETURN_IF_ERROR(status);
  return ResponseCall{std::move(request), std::move(style)};
}

}  // namespace spillway
