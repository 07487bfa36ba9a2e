#include "server/service/telemetry/request_record.h"

#include <algorithm>
#include <cmath>

#include "server/service/catch_exceptions.h"
#include "server/service/random_ids.h"
#include "server/service/request_limits.h"
#include "server/service/telemetry/log.h"

namespace spillway {
namespace {

LogLevel LevelOfOutcome(absl::StatusCode code) {
  if (code == absl::StatusCode::kInternal) return LogLevel::kError;
  const bool turned_away =
      code == absl::StatusCode::kUnavailable || code == absl::StatusCode::kResourceExhausted;
  return turned_away ? LogLevel::kWarning : LogLevel::kInfo;
}

double InMilliseconds(std::chrono::duration<double, std::micro> time) {
  return std::round(time.count()) / 1000;
}

}  // namespace

RequestRecord::RequestRecord(const char* protocol, std::string_view client_id)
    : protocol_(protocol),
      id_(client_id.empty() ? NewReplyId() : std::string(client_id.substr(0, kMaxRequestIdBytes))) {
  std::ranges::replace_if(id_, [](unsigned char byte) { return byte < ' ' || byte > '~'; }, '?');
}

RequestRecord::~RequestRecord() {
  if (logged && LogIsJson()) CatchExceptions([this] { WriteLine(); }).IgnoreError();
}

void RequestRecord::Observe(const Update& update) {
  if (!update.end) return;
  code = update.end->code();
  usage_ = update.usage;
}

void RequestRecord::WriteLine() const {
  const bool abandoned = code == absl::StatusCode::kOk && !delivered;
  const absl::StatusCode outcome = abandoned ? absl::StatusCode::kCancelled : code;
  LogFields fields = {{"request_id", id_}, {"protocol", protocol_}};
  if (!route.empty()) fields.emplace_back("route", std::string(route));
  if (!key_name.empty()) fields.emplace_back("key", key_name);
  fields.emplace_back("code", absl::StatusCodeToString(outcome));
  if (http_status != 0) fields.emplace_back("http_status", int64_t{http_status});
  fields.emplace_back("duration_ms", InMilliseconds(std::chrono::steady_clock::now() - arrived_));
  if (usage_) {
    fields.emplace_back("prompt_tokens", usage_->prompt_tokens);
    fields.emplace_back("cached_tokens", usage_->cached_tokens);
    fields.emplace_back("completion_tokens", usage_->completion_tokens);
    if (usage_->time_to_first_token) {
      fields.emplace_back("first_token_ms", InMilliseconds(*usage_->time_to_first_token));
    }
  }
  Log(LevelOfOutcome(outcome), "request", "a request ended", fields);
}

}  // namespace spillway
