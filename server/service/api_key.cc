#include "server/service/api_key.h"

#include <string>

#include "absl/strings/match.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

bool EqualInConstantTime(std::string_view guess, std::string_view key) {
  // Volatile, so that the compiler cannot leave the loop at the first difference.
  volatile size_t difference = guess.size() ^ key.size();
  for (size_t i = 0; i < guess.size(); ++i) {
    difference = difference | static_cast<unsigned char>(guess[i] ^ key[i % key.size()]);
  }
  return difference == 0;
}

}  // namespace

absl::Status CheckApiKey(std::string_view authorization, std::string_view key) {
  constexpr std::string_view kScheme = "Bearer ";
  if (key.empty()) return absl::OkStatus();
  const std::string scheme(authorization.substr(0, kScheme.size()));
  if (absl::EqualsIgnoreCase(scheme, std::string(kScheme)) &&
      EqualInConstantTime(authorization.substr(scheme.size()), key)) {
    return absl::OkStatus();
  }
  return WithErrorCode(absl::UnauthenticatedError(
                           "the API key is missing or wrong; send 'Authorization: Bearer KEY'"),
                       "invalid_api_key");
}

}  // namespace spillway
