#include "engine/hub/gguf/remote_header.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "base/message_text.h"
#include "base/sizes.h"
#include "base/status.h"

namespace spillway {
namespace {

absl::StatusOr<GgufPart> FetchGgufPart(HubClient& client, const std::string& commit,
                                       const std::string& name, uint64_t size) {
  // A header does not state its length. One with a vocabulary has some megabytes, and that of a
  // later part a few kilobytes.
  const uint64_t most = std::min<uint64_t>(size, kMaxGgufHeaderBytes + 1);
  std::string start;
  for (uint64_t wanted = 64 * kKiB; start.size() < most; wanted *= wanted < 4 * kMiB ? 4 : 2) {
    SPILLWAY_RETURN_IF_ERROR(client.ExtendPrefix(commit, name, std::min(wanted, most), start));
    if (!start.starts_with("GGUF")) break;
    auto header = ParseGgufHeader(std::as_bytes(std::span(start)));
    if (!header.ok()) return InvalidArgument("{} {}", Excerpt(name), MessageOf(header.status()));
    if (!header->has_value()) continue;
    GgufPart part{.header = **std::move(header)};
    part.file.size = size;
    return part;
  }
  if (start.starts_with("GGUF")) {
    return InvalidArgument("{} ends inside its header; use another tag", Excerpt(name));
  }
  return absl::DataLossError(fmt::format(
      "{} does not begin like a GGUF file; check any proxy or mirror, or use another tag",
      Excerpt(name)));
}

}  // namespace

absl::StatusOr<GgufCheckpoint> FetchGgufHeaders(HubClient& client, const std::string& commit,
                                                const Listing& listing, const std::string& name) {
  return JoinGgufParts(name, [&](const std::string& part) -> absl::StatusOr<GgufPart> {
    const auto listed = listing.find(part);
    if (listed == listing.end()) {
      return InvalidArgument("the repository lacks {}; use another tag", Excerpt(part));
    }
    return FetchGgufPart(client, commit, part, listed->second.size);
  });
}

}  // namespace spillway
