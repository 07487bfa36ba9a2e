#pragma once

#include <string>
#include <string_view>

#include "base/status.h"
#include "server/service/request.h"
#include "server/service/served_model.h"

// The JSON of the routes that ask about the model and generate nothing: /v1/models, /tokenize and
// /detokenize.

namespace spillway {

std::string WriteModel(const ServedModel& model);
std::string WriteModelList(const ServedModel& model);

absl::StatusOr<TokenizeRequest> ReadTokenizeRequest(std::string_view body);
std::string WriteTokenized(const TokenIds& ids, const ServedModel& model);

absl::StatusOr<DetokenizeRequest> ReadDetokenizeRequest(std::string_view body);
std::string WriteDetokenized(std::string_view text);

}  // namespace spillway
