#include <fmt/chrono.h>

#include <ctime>

#include "server/api/fields.h"
#include "server/api/json_text.h"
#include "server/api/openai/openai.h"
#include "server/api/openai/read_conversation.h"
#include "server/api/read_settings.h"
#include "server/api/unsupported_fields.h"

namespace spillway {

// OpenAI's and Anthropic's clients ask at the same path, so the answer has the fields of both.
std::string WriteModel(const ServedModel& model) {
  return fmt::format(R"({{"id":{0},"object":"model","created":{1},"owned_by":"spillway",)"
                     R"("max_model_len":{2},"vocab_size":{3},"type":"model","display_name":{0},)"
                     R"("created_at":"{4:%FT%T}Z","lifecycle":"active","max_input_tokens":{2}}})",
                     Quote(model.name), model.created, model.max_context, model.vocab_size,
                     fmt::gmtime(static_cast<std::time_t>(model.created)));
}

std::string WriteModelList(const ServedModel& model) {
  return fmt::format(
      R"({{"object":"list","data":[{0}],"has_more":false,"first_id":{1},"last_id":{1}}})",
      WriteModel(model), Quote(model.name));
}

absl::StatusOr<TokenizeRequest> ReadTokenizeRequest(std::string_view body) {
  return ReadBody(body, [](const Fields& fields) {
    RefuseUnsupportedFields(fields);
    TokenizeRequest request{.model = fields.String("model").value_or(""),
                            .suffix = ReadSuffix(fields),
                            .add_special_tokens = fields.Bool("add_special_tokens")};
    if (fields.Has("messages") == fields.Has("prompt")) {
      fields.Reject("prompt", "or messages is needed; send exactly one of them");
    } else if (fields.Has("messages")) {
      request.prompt = ReadConversation(fields);
    } else {
      RefuseChatFields(fields);
      request.prompt = fields.RequiredString("prompt");
    }
    return request;
  });
}

std::string WriteTokenized(const TokenIds& ids, const ServedModel& model) {
  return fmt::format(R"({{"count":{},"max_model_len":{},"tokens":[{}]}})", ids.size(),
                     model.max_context,
                     JoinJson(ids, [](int32_t id) { return std::to_string(id); }));
}

absl::StatusOr<DetokenizeRequest> ReadDetokenizeRequest(std::string_view body) {
  return ReadBody(body, [](const Fields& fields) {
    fields.Require("tokens", "an array of ids");
    return DetokenizeRequest{
        .model = fields.String("model").value_or(""),
        .tokens = fields.Tokens("tokens"),
        .skip_special_tokens = fields.Bool("skip_special_tokens").value_or(false)};
  });
}

std::string WriteDetokenized(std::string_view text) {
  return fmt::format(R"({{"prompt":{}}})", Quote(text));
}

}  // namespace spillway
