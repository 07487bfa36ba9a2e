#include "engine/hub/hub_client.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/json_fields.h"
#include "base/message_text.h"
#include "base/sizes.h"
#include "base/status.h"
#include "engine/hub/cache/partial_blob.h"
#include "engine/hub/callbacks.h"

namespace spillway {
namespace {

// API calls give up early, since the user is waiting at the start. A long download has to outlast a
// short outage.
constexpr int kApiTries = 3;
constexpr int kDownloadTries = 8;
constexpr std::chrono::milliseconds kFirstRetryDelay{250};
constexpr std::chrono::seconds kLongestRetryAfter{300};
constexpr size_t kLargestApiAnswer = 64 * kMiB;
constexpr int kMostListingPages = 1000;
// Values of X-Error-Code.
constexpr std::string_view kGatedRepo = "GatedRepo";
constexpr std::string_view kRevisionNotFound = "RevisionNotFound";

// A failure that another try may cure.
struct TransientFailure {
  std::string cause;
  std::string remedy;
};

std::optional<TransientFailure> TransientFailureOf(const HttpGetReply& reply,
                                                   const std::string& endpoint, bool has_token) {
  if (!reply.connection_error.empty()) {
    return TransientFailure{
        fmt::format("the connection to {} failed ({})", endpoint, reply.connection_error),
        "check the network and try again"};
  }
  if (reply.error_code == kGatedRepo || reply.error_code == kRevisionNotFound) return std::nullopt;
  if (reply.code == 429) {
    return TransientFailure{
        "the hub is limiting the rate of requests",
        has_token ? "try again later" : "try again later, or set HF_TOKEN for a higher limit"};
  }
  if (reply.code != 408 && reply.code < 500) return std::nullopt;
  return TransientFailure{fmt::format("{} answers HTTP {}", endpoint, reply.code),
                          "try again later"};
}

}  // namespace

HubClient::HubClient(RepoId id, const HubOptions& options)
    : id_(std::move(id)), options_(options), http_(options) {
  id_.tag.clear();  // its errors are about the repository
}

absl::StatusOr<std::string> HubClient::FindCommit() {
  const std::string& endpoint = options_.settings.endpoint;
  const std::string url =
      fmt::format("{}/api/models/{}/revision/{}", endpoint, id_.name, EscapeForUrl(id_.revision));
  std::string text;
  SPILLWAY_RETURN_IF_ERROR(GetText(url, kApiTries, text).status());
  const nlohmann::json answer = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  std::string commit = JsonFields(answer).String("sha").value_or("");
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
    SPILLWAY_RETURN_IF_ERROR(absl::IsPermissionDenied(added) ? GatedError() : added);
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
  HttpGetRequest request{.url = FileUrl(commit, name)};
  request.on_data = [&](uint64_t position, std::string_view bytes) {
    if (position != blob.size()) SPILLWAY_RETURN_IF_ERROR(blob.Clear());
    SPILLWAY_RETURN_IF_ERROR(blob.Append(bytes));
    report();
    return absl::OkStatus();
  };
  return GetWithRetries(std::move(request), kDownloadTries, [&] { return blob.size(); }).status();
}

absl::Status HubClient::ExtendPrefix(const std::string& commit, const std::string& name,
                                     uint64_t size, std::string& prefix) {
  HttpGetRequest request{.url = FileUrl(commit, name), .end = size};
  request.on_data = [&](uint64_t position, std::string_view bytes) {
    prefix.resize(position);
    prefix += bytes.substr(0, size - position);
    // This cuts off a server that ignores the range.
    return position + bytes.size() > size ? absl::OutOfRangeError("") : absl::OkStatus();
  };
  const auto received = [&] { return std::min<uint64_t>(prefix.size(), size - 1); };
  const absl::Status status = GetWithRetries(std::move(request), kApiTries, received).status();
  if (prefix.size() == size) return absl::OkStatus();
  SPILLWAY_RETURN_IF_ERROR(status);
  return absl::DataLossError(
      fmt::format("{} is shorter than the hub lists it; check any proxy or mirror", Excerpt(name)));
}

std::string HubClient::FileUrl(const std::string& commit, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", options_.settings.endpoint, id_.name, commit,
                     EscapeForUrl(name, "/"));
}

absl::StatusOr<HttpGetReply> HubClient::Get(const HttpGetRequest& request) {
  absl::StatusOr<HttpGetReply> reply = http_.Get(request);
  if (!reply.ok() || reply->code != 401 || !has_token()) return reply;
  http_.DropToken();
  NotifyUser(options_,
             "warning: the hub rejects the token, so trying without it; renew HF_TOKEN or the "
             "token file");
  return http_.Get(request);
}

absl::StatusOr<HttpGetReply> HubClient::GetWithRetries(HttpGetRequest request, int tries,
                                                       const std::function<uint64_t()>& received) {
  uint64_t most_received = received();
  for (int failures = 1;; ++failures) {
    request.offset = received();
    SPILLWAY_ASSIGN_OR_RETURN(HttpGetReply reply, Get(request));
    if (reply.ok()) return reply;
    const std::optional<TransientFailure> failure =
        TransientFailureOf(reply, options_.settings.endpoint, has_token());
    if (!failure) return ErrorOfReply(reply);
    if (received() > most_received) {
      most_received = received();
      failures = 1;
    }
    std::chrono::milliseconds delay = kFirstRetryDelay * (1 << (failures - 1));
    if (reply.retry_after) delay = std::max<std::chrono::milliseconds>(delay, *reply.retry_after);
    const std::string message = failure->cause + "; " + failure->remedy;
    if (failures >= tries) return absl::UnavailableError(message);
    if (delay > kLongestRetryAfter) {
      return absl::UnavailableError(
          fmt::format("{} (it asks for a wait of {} s)", message, delay.count() / 1000));
    }
    if (delay >= std::chrono::seconds(1)) {
      NotifyUser(options_,
                 fmt::format("{}; trying again in {} s", failure->cause, delay.count() / 1000));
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
  return GetWithRetries({.url = url, .on_data = collect}, tries, [] { return uint64_t{0}; });
}

absl::Status HubClient::ErrorOfReply(const HttpGetReply& reply) const {
  const HubSettings& settings = options_.settings;
  if (reply.error_code == kGatedRepo) return GatedError();
  if (reply.error_code == kRevisionNotFound) {
    return InvalidArgument("{} has no revision {}; see its branches and tags at {}/{}", id_.name,
                           id_.revision, settings.endpoint, id_.name);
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

absl::Status HubClient::GatedError() const {
  return absl::PermissionDeniedError(fmt::format(
      "{0} is gated; ask for access at {1}/{0} and set HF_TOKEN to that account's token", id_.name,
      options_.settings.endpoint));
}

}  // namespace spillway
