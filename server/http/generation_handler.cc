#include "server/http/generation_handler.h"

#include "server/service/admission/json_bounds.h"
#include "server/service/admission/request_bytes.h"

namespace spillway {
namespace {

// Tokens can keep arriving without producing events, as when a tool call is held back to be parsed.
constexpr std::chrono::seconds kKeepAliveInterval(10);

}  // namespace

absl::StatusOr<GenerationRequest> GenerationHandler::Read(std::string_view body,
                                                          const ServedModel& model) {
  SPILLWAY_RETURN_IF_ERROR(ticket_->Hold(Ticket::Use::kReading, BytesToReadJson(body)));
  SPILLWAY_ASSIGN_OR_RETURN(ParsedRequest parsed, dialect_.read_request(body, model));
  if (parsed.echoed_bytes > 0) {
    SPILLWAY_RETURN_IF_ERROR(ticket_->Hold(Ticket::Use::kSequences, parsed.echoed_bytes));
  }
  writer_ = std::move(parsed.writer);
  stream_ = parsed.request.stream;
  repeats_output_ = parsed.repeats_output;
  return std::move(parsed.request);
}

void GenerationHandler::Write(const Update& update) {
  record_->Observe(update);
  if (!last_sent_ && update.end && !update.end->ok()) {
    sink_->Send(
        ErrorResponse(dialect_, {writer_ ? writer_->RenameErrorField(*update.end) : *update.end}));
  } else if (stream_) {
    WriteEvents(update);
  } else {
    sink_->Send({.body = writer_->Whole(update)});
  }
}

void GenerationHandler::WriteEvents(const Update& update) {
  const auto now = std::chrono::steady_clock::now();
  std::string events = writer_->Events(update);
  if (repeats_output_ && !update.end) {
    // If the memory is refused, the request ends with its next update.
    ticket_->End(ticket_->HoldMore(Ticket::Use::kSequences,
                                   static_cast<int64_t>(BytesToRepeat(update.choices))));
  }
  if (events.empty() && last_sent_ &&
      (update.choices.empty() || now - *last_sent_ > kKeepAliveInterval)) {
    events = writer_->KeepAlive(update.usage);
  }
  if (!events.empty() || !last_sent_) last_sent_ = now;
  sink_->SendEvents(std::move(events), update.end.has_value());
}

}  // namespace spillway
