#pragma once

// OpenAI's chat and completions API, and the routes beside it.

#include <string>
#include <string_view>

#include "base/status.h"
#include "server/api/dialect.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

namespace spillway {

extern const Dialect kCompletionsDialect;  // /v1/completions
extern const Dialect kChatDialect;         // /v1/chat/completions

// The body of an error in OpenAI's APIs, and the object that it holds under "error".
std::string OpenAiErrorBody(const absl::Status& error);
std::string OpenAiErrorObject(const absl::Status& error);

// The JSON of the routes that ask about the model and generate nothing: /v1/models, /tokenize and
// /detokenize.

std::string WriteModel(const ServedModel& model);
std::string WriteModelList(const ServedModel& model);

absl::StatusOr<TokenizeRequest> ReadTokenizeRequest(std::string_view body);
std::string WriteTokenized(const TokenIds& ids, const ServedModel& model);

absl::StatusOr<DetokenizeRequest> ReadDetokenizeRequest(std::string_view body);
std::string WriteDetokenized(std::string_view text);

}  // namespace spillway
