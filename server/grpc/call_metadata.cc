#include "server/grpc/call_metadata.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "engine/text/utf8.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

// gRPC aborts the process on a value that is not printable.
void AddTrailer(const char* key, std::string_view value, grpc::CallbackServerContext& context) {
  constexpr size_t kLongestTrailer = 256;
  std::string text(value.substr(0, kLongestTrailer));
  std::ranges::replace_if(text, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  if (!text.empty()) context.AddTrailingMetadata(key, text);
}

}  // namespace

std::string_view MetadataOf(const grpc::CallbackServerContext& context, const char* key) {
  const auto& metadata = context.client_metadata();
  const auto found = metadata.find(key);
  if (found == metadata.end()) return {};
  return {found->second.data(), found->second.size()};
}

// gRPC writes a peer as a URI, such as ipv6:%5B::1%5D:50000.
std::string AddressOf(const grpc::CallbackServerContext& context) {
  const std::string peer = context.peer();
  return absl::StrReplaceAll(
      peer.substr(0, peer.rfind(':')),
      {{"ipv4:", ""}, {"ipv6:", ""}, {"%5B", ""}, {"%5D", ""}, {"::ffff:", ""}});
}

std::string GrpcErrorMessage(const absl::Status& status) {
  constexpr size_t kLongestMessage = 2000;
  std::string text;
  AppendLossyUtf8(MessageOf(status).substr(0, kLongestMessage), text);
  text.resize(std::min(text.size(), kLongestMessage));
  text.resize(text.size() - UnfinishedUtf8Suffix(text));
  return text;
}

grpc::Status ToGrpcStatus(const absl::Status& status, grpc::CallbackServerContext& context) {
  if (status.ok()) return grpc::Status::OK;
  AddTrailer("x-error-param", ParamOf(status), context);
  AddTrailer("x-error-code", ErrorCodeOf(status), context);
  // Abseil's codes are gRPC's.
  return {static_cast<grpc::StatusCode>(status.code()), GrpcErrorMessage(status)};
}

}  // namespace spillway
