#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/status.h>

#include <string>
#include <string_view>

#include "base/status.h"

namespace spillway {

inline constexpr const char* kRequestIdKey = "x-request-id";

// Returns an empty string if the client sent no such key.
std::string_view MetadataOf(const grpc::CallbackServerContext& context, const char* key);

// The status's message as valid UTF-8, shortened because clients refuse large headers.
std::string GrpcErrorMessage(const absl::Status& status);

// Also adds the error's field and OpenAI code to the trailing metadata.
grpc::Status ToGrpcStatus(const absl::Status& status, grpc::CallbackServerContext& context);

// The client's IP address, written as the HTTP port writes it.
std::string AddressOf(const grpc::CallbackServerContext& context);

}  // namespace spillway
