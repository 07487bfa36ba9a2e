#include "server/service/errors.h"

#include <algorithm>

#include "absl/strings/cord.h"

namespace spillway {
namespace {

constexpr const char* kParamPayload = "spillway/param";
constexpr const char* kCodePayload = "spillway/code";

std::string PayloadOf(const absl::Status& status, const char* key) {
  return std::string(status.GetPayload(key).value_or(absl::Cord()));
}

}  // namespace

absl::Status WithParam(absl::Status status, std::string_view param) {
  status.SetPayload(kParamPayload, absl::Cord(absl::string_view(param.data(), param.size())));
  return status;
}

absl::Status WithErrorCode(absl::Status status, std::string_view code) {
  status.SetPayload(kCodePayload, absl::Cord(absl::string_view(code.data(), code.size())));
  return status;
}

std::string ParamOf(const absl::Status& status) { return PayloadOf(status, kParamPayload); }

std::string ErrorCodeOf(const absl::Status& status) { return PayloadOf(status, kCodePayload); }

std::string Printable(std::string_view text) {
  constexpr size_t kLongest = 80;
  std::string excerpt(text.substr(0, kLongest));
  std::ranges::replace_if(
      excerpt, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
  return fmt::format("'{}{}'", excerpt, text.size() > kLongest ? "..." : "");
}

}  // namespace spillway
