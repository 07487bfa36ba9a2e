#include "server/api/anthropic/anthropic.h"

#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "server/api/anthropic/errors.h"
#include "server/api/anthropic/message_writer.h"
#include "server/api/anthropic/read_request.h"
#include "server/api/fields.h"
#include "server/api/openai/read_conversation.h"
#include "server/api/read_settings.h"
#include "server/api/unsupported_fields.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

// Agents ask for Claude's models by themselves, as for titles and summaries, whatever model their
// user chose. Those names therefore always mean the served model.
std::string ReadRequestedModel(const Fields& fields) {
  std::string name = fields.String("model").value_or("");
  return name.starts_with("claude-") ? "" : name;
}

// As at Anthropic, the model thinks only if the request asks for that, unless --defaults has a say.
std::string ReadThinkingKwargs(const Fields& fields, const ServerDefaults& defaults) {
  OrderedJson kwargs = ParseOrDiscard(ReadTemplateKwargs(fields));
  auto& members = kwargs.get_ref<OrderedJson::object_t&>();
  const auto add_unless_given = [&](const char* name, const auto& value) {
    if (members.Find(name) == nullptr) members.emplace(name, value);
  };
  const std::optional<Fields> thinking = fields.Object("thinking");
  if (!thinking) {
    const OrderedJson preset = ParseOrDiscard(defaults.template_kwargs);
    const Fields given(preset);
    if (!given.Has("enable_thinking") && !given.Has("reasoning_effort") &&
        members.Find("reasoning_effort") == nullptr) {
      add_unless_given("enable_thinking", false);
    }
    return kwargs.dump();
  }
  const std::string type = thinking->RequiredString("type");
  if (type != "enabled" && type != "adaptive" && type != "between_tools" && type != "disabled") {
    thinking->Reject("type",
                     fmt::format("is {}; use enabled, adaptive or disabled", Printable(type)));
  }
  if (thinking->Integer("budget_tokens").value_or(0) < 0) {
    thinking->Reject("budget_tokens", "must be at least 0");
  }
  // Some templates have no switch, and would take a level of effort as leave to think.
  const std::optional<std::string> effort = fields.Section("output_config").String("effort");
  if (effort && type != "disabled") add_unless_given("reasoning_effort", *effort);
  return kwargs.dump();
}

// The format was called `output_format` before it moved into `output_config`.
void ReadOutputFormat(const Fields& fields, AnswerFormat& format) {
  const bool is_older = fields.Has("output_format");
  const Fields holder = is_older ? fields : fields.Section("output_config");
  const char* key = is_older ? "output_format" : "format";
  const std::optional<Fields> given = holder.Object(key);
  if (!given) return;
  if (const std::string type = given->RequiredString("type"); type != "json_schema") {
    given->Reject("type", fmt::format("is {}; use json_schema", Printable(type)));
  }
  if (format.kind != AnswerFormat::Kind::kText) {
    holder.Reject(key, fmt::format("cannot be given with {}; send one of them", format.param));
  }
  given->Require("schema", "a JSON Schema");
  format = {.kind = AnswerFormat::Kind::kJsonSchema,
            .source = given->ObjectText("schema").value_or(""),
            .param = holder.PathOf(key)};
}

struct MessagesPrompt {
  std::string model;
  Conversation conversation;
  std::vector<std::string> tool_paths;
};

MessagesPrompt ReadMessagesPrompt(const Fields& fields, const ServedModel& model) {
  if (fields.AsksFor("thread")) {
    fields.Reject("thread", "is not supported, as this server stores nothing; send all messages");
  }
  fields.Refuse({"compaction"});
  RefuseUnsupportedFields(fields, /*own_field=*/"system");
  OfferedTools tools = ReadOfferedTools(fields);
  Conversation conversation{.messages = ReadTurns(fields, tools),
                            .tools = std::move(tools.functions),
                            .tool_choice = ReadOfferedChoice(fields),
                            .template_kwargs = ReadThinkingKwargs(fields, model.server_defaults)};
  ContinueFinalTurn(conversation);
  return {ReadRequestedModel(fields), std::move(conversation), std::move(tools.paths)};
}

ParsedRequest ReadMessagesRequest(const Fields& fields, const ServedModel& model) {
  MessagesPrompt prompt = ReadMessagesPrompt(fields, model);
  GenerationRequest request = ReadSettings(fields, /*fallback_max_tokens=*/std::nullopt);
  if (!request.stopping.max_tokens && !model.server_defaults.stopping.max_tokens) {
    fields.Require("max_tokens", "the most tokens to generate");
  }
  if (request.n != 1) {
    fields.Reject("n", "must be 1, as a message holds one answer; use /v1/chat/completions");
  }
  request.prompts.emplace_back(std::move(prompt.conversation));
  ReadOutputFormat(fields, request.format);
  auto writer = std::make_unique<MessageWriter>(model, request, std::move(prompt.tool_paths));
  request.model = std::move(prompt.model);  // only now, since the writer repeats the client's own
  return {std::move(request), std::move(writer)};
}

absl::StatusOr<ParsedRequest> ReadMessagesBody(std::string_view body, const ServedModel& model) {
  return ReadBody(body, [&](const Fields& fields) { return ReadMessagesRequest(fields, model); });
}

}  // namespace

const Dialect kAnthropicDialect = {ReadMessagesBody, AnthropicErrorBody};

absl::StatusOr<std::string> CountMessageTokens(const Service& service, std::string_view body,
                                               Ticket& ticket) {
  SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model, service.FindModel());
  const auto read = [model](const Fields& fields) { return ReadMessagesPrompt(fields, *model); };
  SPILLWAY_ASSIGN_OR_RETURN(MessagesPrompt prompt, ReadBody(body, read));
  const absl::StatusOr<TokenIds> ids = service.Tokenize(
      {.model = std::move(prompt.model), .prompt = std::move(prompt.conversation)}, ticket);
  if (!ids.ok()) return WithAnthropicField(ids.status(), prompt.tool_paths);
  return fmt::format(R"({{"input_tokens":{}}})", ids->size());
}

}  // namespace spillway
