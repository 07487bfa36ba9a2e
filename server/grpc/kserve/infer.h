#pragma once

#include <memory>
#include <string_view>

#include "server/grpc/exchange.h"

namespace spillway {

absl::StatusOr<const ServedModel*> FindKserveModel(const Service& service, std::string_view name,
                                                   std::string_view version);

// These answer the request of a ModelInfer call, and one request of a ModelStreamInfer call.
void AnswerKserveCall(const std::shared_ptr<Exchange>& exchange);
void AnswerInKserveStream(const std::shared_ptr<Exchange>& exchange);

}  // namespace spillway
