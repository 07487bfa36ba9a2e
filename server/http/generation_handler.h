#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "server/api/dialect.h"
#include "server/http/messages.h"
#include "server/service/request.h"
#include "server/service/served_model.h"
#include "server/service/telemetry/request_record.h"

namespace spillway {

// Handles one request to generate, from its body to its reply. The service calls Read and then
// Write, never two at once.
class GenerationHandler {
 public:
  GenerationHandler(const Dialect& dialect, std::shared_ptr<ResponseSink> sink,
                    std::shared_ptr<RequestRecord> record, std::shared_ptr<Ticket> ticket)
      : dialect_(dialect),
        sink_(std::move(sink)),
        record_(std::move(record)),
        ticket_(std::move(ticket)) {}

  // The model must outlive the handler.
  absl::StatusOr<GenerationRequest> Read(std::string_view body, const ServedModel& model);
  void Write(const Update& update);

 private:
  void WriteEvents(const Update& update);

  const Dialect& dialect_;
  std::shared_ptr<ResponseSink> sink_;
  std::shared_ptr<RequestRecord> record_;
  std::shared_ptr<Ticket> ticket_;
  std::unique_ptr<ReplyWriter> writer_;  // null until the request has been read
  bool stream_ = false;
  bool repeats_output_ = false;
  std::optional<std::chrono::steady_clock::time_point> last_sent_;  // set once a stream has begun
};

}  // namespace spillway
