#pragma once

#include <memory>
#include <string_view>

#include "server/grpc/exchange.h"

namespace spillway {

absl::StatusOr<const ServedModel*> FindKserveModel(const Service& service, std::string_view name,
                                                   std::string_view version);

// Each answers one request: that of ModelInfer, or one of those of ModelStreamInfer.
void AnswerKserveCall(const std::shared_ptr<Exchange>& exchange);
void AnswerInKserveStream(const std::shared_ptr<Exchange>& exchange);

}  // namespace spillway
