#include "server/grpc/call_context.h"

#include <string_view>

namespace spillway {
namespace {

constexpr const char* kRequestIdKey = "x-request-id";

std::string_view MetadataOf(const grpc::CallbackServerContext& context, const char* key) {
  const auto& metadata = context.client_metadata();
  const auto found = metadata.find(key);
  if (found == metadata.end()) return {};
  return {found->second.data(), found->second.size()};
}

}  // namespace

CallContext::CallContext(Service& service, grpc::CallbackServerContext& context, const char* method)
    : hold(service.HoldDrain()),
      record("grpc", MetadataOf(context, kRequestIdKey)),
      access(service.Authorize(MetadataOf(context, "authorization"))) {
  record.route = method;
  record.code = access.code();
  record.delivered = true;  // unless the call is cancelled
  context.AddInitialMetadata(kRequestIdKey, record.id());
}

}  // namespace spillway
