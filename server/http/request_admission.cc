#include "server/http/request_admission.h"

#include "server/http/routes.h"

namespace spillway {
namespace {

// Up to here a body is read even without the API key, so that the connection outlives its 401.
constexpr size_t kMaxUnauthorizedBytes = 64 << 10;
// What a waiting request costs beside its body.
constexpr size_t kRequestOverheadBytes = 4 << 10;

}  // namespace

// Only bytes that have come count, and only those of a client with the key.
absl::Status AdmitArriving(const RequestParser& request, const HttpPort& port, bool surplus,
                           std::shared_ptr<ByteBudget::Claim>& claim) {
  if (surplus && !IsProbePath(request.path())) {
    return absl::UnavailableError(fmt::format(
        "the limit of {} connections is reached; try again shortly", port.options.max_connections));
  }
  const size_t bytes = request.body_bytes();
  if (bytes == 0 && !request.is_post()) return absl::OkStatus();
  if (!claim) {
    const absl::Status access = port.service.Authorize(request.Header("Authorization"));
    if (!access.ok()) return bytes > kMaxUnauthorizedBytes ? access : absl::OkStatus();
    claim = std::make_shared<ByteBudget::Claim>(port.bodies);
  }
  if (claim->GrowTo(bytes + kRequestOverheadBytes)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      fmt::format("the limit of {} MiB of waiting request bodies is reached; try again shortly",
                  port.bodies.limit() >> 20));
}

}  // namespace spillway
