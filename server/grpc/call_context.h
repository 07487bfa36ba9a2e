#pragma once

#include <grpcpp/server_context.h>

#include "server/service/request_record.h"
#include "server/service/service.h"

namespace spillway {

// What a call of spillway.v1.Inference keeps until it is done. Making it returns the request's id
// in the initial metadata.
struct CallContext {
  CallContext(Service& service, grpc::CallbackServerContext& context, const char* method);

  DrainHold hold;
  RequestRecord record;
  absl::Status access;  // the verdict on the "authorization" metadata
};

}  // namespace spillway
