#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

#include <cstddef>

#include "base/status.h"
#include "server/service/admission/ticket.h"

namespace spillway {

bool IsCompressedMessage(const grpc::ByteBuffer& wire);

// Parses a client's message, which may still be compressed, in bounded memory. By default, gRPC
// would inflate it without limit, and Protobuf would answer bad text with an internal error.
absl::Status DecodeMessage(const grpc::ByteBuffer& wire, size_t max_bytes, Ticket& ticket,
                           google::protobuf::Message& message);

}  // namespace spillway
