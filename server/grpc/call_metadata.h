#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/status.h>

#include <string>
#include <string_view>

#include "base/status.h"

namespace spillway {

inline constexpr const char* kRequestIdKey = "x-request-id";

// Empty if the client sent no such key.
std::string_view MetadataOf(const grpc::CallbackServerContext& context, const char* key);

// Valid UTF-8, and short enough for a header, since clients refuse large ones.
std::string WireMessageOf(const absl::Status& status);

// Returns what the call finishes with. The rest of an HTTP error goes in the trailing metadata.
grpc::Status ReportStatus(const absl::Status& status, grpc::CallbackServerContext& context);

// The client's IP address, written as the HTTP port writes it.
std::string AddressOf(const grpc::CallbackServerContext& context);

}  // namespace spillway
