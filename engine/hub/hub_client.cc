#include "engine/hub/hub_client.h"

#include <algorithm>
#include <utility>

#include "base/sizes.h"
#include "base/status.h"
#include "engine/hub/cache/partial_blob.h"
#include "engine/hub/json_fields.h"
#include "engine/hub/waiting.h"

namespace spillway {
namespace {

// Someone is watching when the first request fails. A long download has to outlast a short outage.
constexpr int kApiTries = 3;
constexpr int kDownloadTries = 8;
constexpr std::chrono::milliseconds kFirstRetryDelay{250};
constexpr std::chrono::seconds kLongestRetryAfter{300};
constexpr size_t kLargestApiAnswer = 64 * kMiB;
constexpr int kMostListingPages = 1000;

std::string CauseOf(const absl::Status& status) {
  const std::string message = MessageOf(status);
  return message.substr(0, message.rfind(';'));
}

}  // namespace

HubClient::HubClient(RepoId id, const HubOptions& options)
    : id_(std::move(id)), options_(options), http_(options) {}

absl::StatusOr<std::string> HubClient::FindCommit() {
  const std::string& endpoint = options_.settings.endpoint;
  const std::string url =
      fmt::format("{}/api/models/{}/revision/{}", endpoint, id_.name, EscapeForUrl(id_.revision));
  std::string text;
  SPILLWAY_RETURN_IF_ERROR(GetText(url, kApiTries, text).status());
  std::string commit = hub_json::Text(hub_json::Parse(text), "sha");
  if (!IsSha1(commit)) {
    return InvalidArgument("{} does not answer like a model hub; check HF_ENDPOINT", endpoint);
  }
  return commit;
}

absl::StatusOr<Listing> HubClient::List(const std::string& commit, bool retry) {
  std::string url = fmt::format("{}/api/models/{}/tree/{}?recursive=true&expand=false",
                                options_.settings.endpoint, id_.name, commit);
  Listing listing;
  for (int page = 0; page < kMostListingPages; ++page) {
    std::string text;
    SPILLWAY_ASSIGN_OR_RETURN(const HttpGetReply reply, GetText(url, retry ? kApiTries : 1, text));
    const absl::Status added = AddTreePage(text, listing);
    SPILLWAY_RETURN_IF_ERROR(absl::IsPermissionDenied(added) ? Gated() : added);
    if (reply.next_page.empty()) return listing;
    url = reply.next_page;
  }
  return InvalidArgument("the hub's list of files does not end; check HF_ENDPOINT");
}

absl::Status HubClient::Download(const std::string& commit, const std::string& name,
                                 PartialBlob& blob) {
  const auto report = [&] {
    if (options_.on_progress) options_.on_progress({name, blob.size(), blob.full_size()});
  };
  report();
  if (blob.size() == blob.full_size()) return absl::OkStatus();
  HttpGetRequest request{.url = fmt::format("{}/{}/resolve/{}/{}", options_.settings.endpoint,
                                            id_.name, commit, EscapeForUrl(name, "/"))};
  request.on_data = [&](uint64_t position, std::string_view bytes) {
    if (position != blob.size()) SPILLWAY_RETURN_IF_ERROR(blob.Clear());
    SPILLWAY_RETURN_IF_ERROR(blob.Append(bytes));
    report();
    return absl::OkStatus();
  };
  return GetPatiently(std::move(request), kDownloadTries, [&] { return blob.size(); }).status();
}

absl::StatusOr<HttpGetReply> HubClient::Get(const HttpGetRequest& request) {
  absl::StatusOr<HttpGetReply> reply = http_.Get(request);
  if (!reply.ok() || reply->code != 401 || options_.settings.token.empty() ||
      http_.token_dropped()) {
    return reply;
  }
  http_.DropToken();
  NotifyUser(options_,
             "warning: the hub rejects the token, so trying without it; renew HF_TOKEN or the "
             "token file");
  return http_.Get(request);
}

absl::StatusOr<HttpGetReply> HubClient::GetPatiently(HttpGetRequest request, int tries,
                                                     const std::function<uint64_t()>& held) {
  uint64_t most_held = held();
  for (int failures = 1;; ++failures) {
    request.offset = held();
    absl::StatusOr<HttpGetReply> reply = Get(request);
    if (reply.ok() && reply->ok()) return reply;
    absl::Status failure = reply.ok() ? Refusal(*reply) : reply.status();
    if (held() > most_held) {
      most_held = held();
      failures = 1;
    }
    std::chrono::milliseconds delay = kFirstRetryDelay * (1 << (failures - 1));
    if (reply.ok() && reply->retry_after) {
      delay = std::max<std::chrono::milliseconds>(delay, *reply->retry_after);
    }
    if (!absl::IsUnavailable(failure) || failures >= tries) return failure;
    if (delay > kLongestRetryAfter) {
      return absl::UnavailableError(
          fmt::format("{} (it asks for a wait of {} s)", MessageOf(failure), delay.count() / 1000));
    }
    if (delay >= std::chrono::seconds(1)) {
      NotifyUser(options_,
                 fmt::format("{}; trying again in {} s", CauseOf(failure), delay.count() / 1000));
    }
    SPILLWAY_RETURN_IF_ERROR(SleepUnlessCancelled(options_, delay));
  }
}

absl::StatusOr<HttpGetReply> HubClient::GetText(const std::string& url, int tries,
                                                std::string& text) {
  const auto collect = [&](uint64_t position, std::string_view bytes) {
    if (position > kLargestApiAnswer) {
      return InvalidArgument("the hub's answer does not end; check HF_ENDPOINT");
    }
    text.resize(position);
    text += bytes;
    return absl::OkStatus();
  };
  return GetPatiently({.url = url, .on_data = collect}, tries, [] { return uint64_t{0}; });
}

absl::Status HubClient::Refusal(const HttpGetReply& reply) const {
  const HubSettings& settings = options_.settings;
  const bool has_token = !settings.token.empty() && !http_.token_dropped();
  if (reply.error_code == "GatedRepo") return Gated();
  if (reply.error_code == "RevisionNotFound") {
    return InvalidArgument("{} has no revision {}; see its branches and tags at {}/{}", id_.name,
                           id_.revision, settings.endpoint, id_.name);
  }
  if (reply.code == 429) {
    return absl::UnavailableError(
        fmt::format("the hub is limiting the rate of requests; try again later{}",
                    has_token ? "" : ", or set HF_TOKEN for a higher limit"));
  }
  if (reply.code == 408 || reply.code >= 500) {
    return absl::UnavailableError(
        fmt::format("{} answers HTTP {}; try again later", settings.endpoint, reply.code));
  }
  if (http_.token_dropped() && (reply.code == 401 || reply.code == 404)) {
    return absl::UnauthenticatedError(
        fmt::format("the hub rejects the token, and has no public model {}; check the name, and "
                    "renew HF_TOKEN or the token file",
                    id_.ToString()));
  }
  // Without a token the hub answers 401 for missing and private models alike.
  if (reply.code == 401 || reply.code == 404) {
    return absl::NotFoundError(
        fmt::format("the hub has no model {}; check the name, or set HF_TOKEN if it is private",
                    id_.ToString()));
  }
  // Mirrors answer 403 for the models that they do not carry.
  return absl::NotFoundError(
      fmt::format("{} refuses {} with HTTP {}; check the name, and that HF_TOKEN may read it",
                  settings.endpoint, id_.ToString(), reply.code));
}

absl::Status HubClient::Gated() const {
  return absl::PermissionDeniedError(fmt::format(
      "{0} is gated; ask for access at {1}/{0} and set HF_TOKEN to that account's token", id_.name,
      options_.settings.endpoint));
}

}  // namespace spillway
