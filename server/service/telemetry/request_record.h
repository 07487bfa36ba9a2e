#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "server/service/reply/reply.h"

namespace spillway {

// What the log says of one request. Those who work on the request share it and fill in their own
// members. When the last of them lets go, a JSON log gets its line.
class RequestRecord {
 public:
  // `client_id` is the request's X-Request-Id. If that is empty, an id is made up.
  RequestRecord(const char* protocol, std::string_view client_id);
  RequestRecord(const RequestRecord&) = delete;
  RequestRecord& operator=(const RequestRecord&) = delete;
  ~RequestRecord();

  // Short and printable, so that a header can hold it.
  [[nodiscard]] const std::string& id() const { return id_; }
  // Takes the outcome from a generation's update, if it is the last.
  void Observe(const Update& update);

  std::string_view route;  // a constant of ours, never the client's text; empty if none matched
  std::string key_name;    // empty unless the key came from a file of keys
  bool logged = true;      // probes and scrapes are not
  // An error's message is left out, because it may quote the request.
  absl::StatusCode code = absl::StatusCode::kOk;
  int http_status = 0;     // once a reply has begun
  bool delivered = false;  // whether the client stayed for all of the reply

 private:
  void WriteLine() const;

  const char* protocol_;
  std::string id_;
  std::chrono::steady_clock::time_point arrived_ = std::chrono::steady_clock::now();
  std::optional<Usage> usage_;
};

}  // namespace spillway
