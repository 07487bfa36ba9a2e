#include "server/api/responses/stated_settings.h"

#include <nlohmann/json.hpp>

#include "server/api/json_text.h"
#include "server/api/openai/read_tools.h"

namespace spillway {
namespace {

std::string TextOrNull(const std::optional<std::string>& text) {
  return text ? Quote(*text) : "null";
}

template <typename Value>
std::string ValueOrNull(const std::optional<Value>& value) {
  return value ? OrderedJson(*value).dump() : "null";
}

// A function that was named in chat's shape is stated in this API's.
std::string StatedReference(const Fields& reference, const OrderedJson& json) {
  const std::optional<Fields> nested = reference.Object("function");
  if (!nested && reference.Find("type") != nullptr) return json.dump();
  return fmt::format(R"({{"type":"function","name":{}}})",
                     TextOrNull(nested.value_or(reference).Text("name")));
}

std::string StatedChoice(const Fields& fields, const ToolChoice& choice) {
  if (choice.mode == ToolChoice::Mode::kNone) return R"("none")";
  const char* mode = choice.mode == ToolChoice::Mode::kAuto ? R"("auto")" : R"("required")";
  if (choice.names.empty()) return mode;
  const Fields given = fields.Section("tool_choice");
  if (given.Text("type") != "allowed_tools") {
    return StatedReference(given, *fields.Find("tool_choice"));
  }
  const Fields allowed = DetailsOf(given, "allowed_tools");
  size_t index = 0;
  const std::string tools = JoinJson(allowed.Objects("tools"), [&](const Fields& tool) {
    return StatedReference(tool, allowed.Find("tools")->at(index++));
  });
  return fmt::format(R"({{"type":"allowed_tools","mode":{},"tools":[{}]}})", mode, tools);
}

std::string StatedFormat(const Fields& format, const AnswerFormat& understood) {
  if (understood.kind == AnswerFormat::Kind::kJsonObject) return R"({"type":"json_object"})";
  const std::optional<std::string> schema = DetailsOf(format, "json_schema").ObjectText("schema");
  if (!schema || understood.kind != AnswerFormat::Kind::kJsonSchema) return R"({"type":"text"})";
  return fmt::format(
      R"({{"type":"json_schema","name":{},"description":{},"schema":{},"strict":{}}})",
      Quote(format.Text("name").value_or("response")), TextOrNull(format.Text("description")),
      *schema, ValueOrNull(format.Bool("strict")));
}

}  // namespace

std::string StatedSettings(const Fields& fields, const GenerationRequest& request,
                           std::string_view tools) {
  const auto& conversation = std::get<Conversation>(request.prompts.front());
  return fmt::format(
      R"("instructions":{},"tools":[{}],"tool_choice":{},"parallel_tool_calls":{},)"
      R"("text":{{"format":{}}},"reasoning":{{"effort":{},"summary":null}},"temperature":{},)"
      R"("top_p":{},"max_output_tokens":{},"top_logprobs":{},"metadata":{},"user":{},)"
      R"("store":false,"background":false,"previous_response_id":null,"truncation":"disabled")",
      TextOrNull(fields.Text("instructions")), tools,
      StatedChoice(fields, conversation.tool_choice),
      fields.Bool("parallel_tool_calls").value_or(true),
      StatedFormat(fields.Section("text").Section("format"), request.format),
      TextOrNull(fields.Section("reasoning").Text("effort")),
      ValueOrNull(request.sampling.temperature), ValueOrNull(request.sampling.top_p),
      ValueOrNull(request.stopping.max_tokens), request.output.logprobs.value_or(0),
      fields.ObjectText("metadata").value_or("{}"), TextOrNull(fields.Text("user")));
}

}  // namespace spillway
