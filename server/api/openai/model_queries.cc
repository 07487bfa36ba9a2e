#include "server/api/fields.h"
#include "server/api/json_text.h"
#include "server/api/openai/openai.h"
#include "server/api/openai/read_conversation.h"
#include "server/api/unsupported_fields.h"

namespace spillway {

std::string WriteModel(const ServedModel& model) {
  return fmt::format(R"({{"id":{},"object":"model","created":{},"owned_by":"spillway",)"
                     R"("max_model_len":{},"vocab_size":{}}})",
                     Quote(model.name), model.created, model.max_context, model.vocab_size);
}

std::string WriteModelList(const ServedModel& model) {
  return fmt::format(R"({{"object":"list","data":[{}]}})", WriteModel(model));
}

absl::StatusOr<TokenizeRequest> ReadTokenizeRequest(std::string_view body) {
  return ReadBody(body, [](const Fields& fields) {
    RefuseUnsupportedFields(fields);
    TokenizeRequest request{.model = fields.String("model").value_or(""),
                            .suffix = fields.String("suffix").value_or(""),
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
