#include "server/http/generation_exchange.h"

#include <utility>

#include "server/api/openai/completion_format.h"
#include "server/api/openai/read_request.h"
#include "server/api/responses/read_response_call.h"
#include "server/api/responses/response_format.h"
#include "server/service/admission/json_bounds.h"
#include "server/service/admission/request_bytes.h"

namespace spillway {
namespace {

// Tokens can keep coming and still tell nothing, as while a tool call is held back to be parsed.
constexpr std::chrono::seconds kLongestSilence(10);

}  // namespace

GenerationExchange::GenerationExchange(std::shared_ptr<Responder> responder,
                                       std::shared_ptr<RequestRecord> record,
                                       std::shared_ptr<Ticket> ticket)
    : responder_(std::move(responder)), record_(std::move(record)), ticket_(std::move(ticket)) {}

absl::StatusOr<GenerationRequest> GenerationExchange::Read(GenerationApi api, std::string_view body,
                                                           const ServedModel& model) {
  SPILLWAY_RETURN_IF_ERROR(ticket_->Hold(Ticket::Use::kReading, BytesToReadJson(body)));
  if (api == GenerationApi::kResponses) {
    SPILLWAY_ASSIGN_OR_RETURN(ResponseCall call, ReadResponseCall(body));
    // The reply repeats the settings, in a stream's first two events at once.
    SPILLWAY_RETURN_IF_ERROR(
        ticket_->Hold(Ticket::Use::kSequences, 3 * call.style.stated_settings.size()));
    keeps_events_ = true;
    format_ = std::make_unique<ResponseFormat>(model, std::move(call.style));
    stream_ = call.request.stream;
    return std::move(call.request);
  }
  SPILLWAY_ASSIGN_OR_RETURN(CompletionCall call,
                            ReadCompletionCall(body, api == GenerationApi::kChat));
  format_ = std::make_unique<CompletionFormat>(model, call.style);
  stream_ = call.request.stream;
  return std::move(call.request);
}

void GenerationExchange::Write(const Update& update) {
  record_->Observe(update);
  if (!last_sent_ && update.end && !update.end->ok()) {
    responder_->Send(ErrorResponse(format_ ? format_->RenameErrorField(*update.end) : *update.end));
  } else if (stream_) {
    WriteEvents(update);
  } else {
    responder_->Send({.body = format_->Whole(update)});
  }
}

void GenerationExchange::WriteEvents(const Update& update) {
  const auto now = std::chrono::steady_clock::now();
  std::string events = format_->Events(update);
  if (keeps_events_ && !update.end) {
    // If that is refused, the request ends with its next update.
    ticket_->End(ticket_->HoldMore(Ticket::Use::kSequences,
                                   static_cast<int64_t>(BytesToRepeat(update.choices))));
  }
  if (events.empty() && last_sent_ &&
      (update.choices.empty() || now - *last_sent_ > kLongestSilence)) {
    events = ": keep-alive\n\n";
  }
  if (!events.empty() || !last_sent_) last_sent_ = now;
  responder_->SendEvents(std::move(events), update.end.has_value());
}

}  // namespace spillway
