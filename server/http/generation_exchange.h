#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string_view>

#include "server/api/exchange.h"
#include "server/api/reply_format.h"
#include "server/service/request.h"
#include "server/service/served_model.h"
#include "server/service/telemetry/request_record.h"

namespace spillway {

enum class GenerationApi : uint8_t { kCompletions, kChat, kResponses };

// One request to generate, from its body to its reply. The service calls Read and then Write, never
// two at once.
class GenerationExchange {
 public:
  GenerationExchange(std::shared_ptr<Responder> responder, std::shared_ptr<RequestRecord> record,
                     std::shared_ptr<Ticket> ticket);

  // The model must outlive this.
  absl::StatusOr<GenerationRequest> Read(GenerationApi api, std::string_view body,
                                         const ServedModel& model);
  void Write(const Update& update);

 private:
  void WriteEvents(const Update& update);

  std::shared_ptr<Responder> responder_;
  std::shared_ptr<RequestRecord> record_;
  std::shared_ptr<Ticket> ticket_;
  std::unique_ptr<ReplyFormat> format_;  // once the request has been read
  bool stream_ = false;
  bool keeps_events_ = false;  // a response's last events repeat all that it has streamed
  std::optional<std::chrono::steady_clock::time_point> last_sent_;  // once a stream has begun
};

}  // namespace spillway
