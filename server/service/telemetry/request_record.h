#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "server/service/reply/reply.h"

namespace spillway {

// The log entry of one request. The threads that work on the request share it, and each fills in
// its own members. With a JSON log, the destructor writes the line.
class RequestRecord {
 public:
  // `client_id` is the request's X-Request-Id. If that is empty, an id is generated.
  RequestRecord(const char* protocol, std::string_view client_id);
  RequestRecord(const RequestRecord&) = delete;
  RequestRecord& operator=(const RequestRecord&) = delete;
  ~RequestRecord();

  // The id is short and printable, so that a header can hold it.
  [[nodiscard]] const std::string& id() const { return id_; }
  // Takes the outcome from a generation's update, if it is the last.
  void Observe(const Update& update);

  std::string_view route;  // a constant of ours, never the client's text; empty if none matched
  std::string key_name;    // empty unless the key came from a file of keys
  bool logged = true;      // false for probes and scrapes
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
