#include "server/api/responses/read_response_call.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/api/read_output_format.h"
#include "server/api/read_settings.h"
#include "server/api/read_template_kwargs.h"
#include "server/api/responses/read_input.h"
#include "server/api/responses/read_response_tools.h"
#include "server/api/responses/stated_settings.h"
#include "server/api/unsupported_fields.h"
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
  SPILLWAY_ASSIGN_OR_RETURN(const OrderedJson json, ParseBody(body));
  absl::Status status;
  const Fields fields(json, status);
  RefuseStatefulFields(fields);
  RefuseUnsupportedFields(fields);
  GenerationRequest request{
      .model = fields.Text("model").value_or(""),
      .sampling = ReadSampling(fields),
      .stopping = ReadStopping(fields, /*fallback_max_tokens=*/std::nullopt),
      .output = {.logprobs = ReadResponseLogprobs(fields),
                 .skip_special_tokens = fields.Bool("skip_special_tokens").value_or(true),
                 .include_stop_str_in_output = ReadKeepsStop(fields)},
      .format = ReadOutputFormat(fields),
      .cache_salt = fields.Text("cache_salt").value_or(""),
      .stream = fields.Bool("stream").value_or(false)};
  if (ReadChoiceCount(fields) != 1) {
    fields.Fail("n", "must be 1, as a response holds one answer; use /v1/chat/completions");
  }
  ResponseTools tools = ReadResponseTools(fields);
  request.prompts.emplace_back(Conversation{.messages = ReadInput(fields, tools.catalog),
                                            .tools = std::move(tools.functions),
                                            .tool_choice = std::move(tools.choice),
                                            .template_kwargs = ReadTemplateKwargs(fields)});
  ResponseStyle style{.stated_settings = StatedSettings(fields, request, tools.stated),
                      .catalog = std::move(tools.catalog),
                      .stream = request.stream,
                      .logprobs = request.output.logprobs.has_value(),
                      .asks_truncation = ReadTruncation(fields)};
  SPILLWAY_RETURN_IF_ERROR(status);
  return ResponseCall{std::move(request), std::move(style)};
}

}  // namespace spillway
