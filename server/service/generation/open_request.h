#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "server/service/admission/ticket.h"
#include "server/service/generation/reply_collector.h"
#include "server/service/generation/update_flow.h"
#include "server/service/service.h"
#include "server/service/workers.h"

namespace spillway {

// Delivers one request's updates to its listener, and ends the request exactly once.
//
// Any thread may signal it, through Next, Cancel, Abort, ResolveAdmission or an outbox. Signals are
// merged into runs on worker threads. Runs never overlap, and none starts before Begin or after the
// end, so only the state that signals carry is atomic.
class OpenRequest final : public Generation, public std::enable_shared_from_this<OpenRequest> {
 public:
  // The workers and the metrics must last until the listener has had the last update.
  OpenRequest(std::shared_ptr<Ticket> ticket, Workers& workers, Metrics& metrics,
              Listener listener);

  [[nodiscard]] const std::shared_ptr<Ticket>& ticket() const { return ticket_; }

  // The intake thread calls these four before Begin.
  [[nodiscard]] ReplyCollector& reply() { return reply_; }
  std::shared_ptr<Outbox> MakeOutbox();
  // All of a request's constraints use the arguments of the first call.
  std::shared_ptr<ChoiceConstraint> MakeConstraint(const TokenIds& stop_tokens, std::string param);
  // Until ResolveAdmission brings the batcher's answer, the only possible update is an error.
  void DeferAdmission() { admitted_ = false; }

  // Does the first run, on the calling thread. `admission` says whether the request was accepted.
  // `on_end` runs after the last update.
  void Begin(absl::Status admission, std::function<void()> on_end);
  void ResolveAdmission(absl::Status admission);

  void Next() override;
  void Cancel() override;
  // Ends the request with this error, unless it has already ended.
  void Abort(absl::Status error);
  // Checks for an eviction, a stalled reader or a silent stream. Only the watcher thread calls it.
  void Poll(const ServiceOptions& options);

 private:
  void Wake();  // says that there is output to collect
  void Signal();
  void PostRun();
  void Run();
  bool Advance();  // returns false once the request has ended
  void FinishWhole();
  void End(absl::Status status, std::vector<ReplyChoice> choices);

  const std::shared_ptr<Ticket> ticket_;
  Workers& workers_;
  Metrics& metrics_;

  std::atomic<int> signals_ = 1;  // those not yet handled; the first stands for Begin
  std::atomic<bool> admitted_ = true;
  UpdateFlow flow_;

  Listener listener_;
  std::function<void()> on_end_;
  std::shared_ptr<const ConstraintContext> constraint_context_;  // null without constraints
  ReplyCollector reply_;
};

}  // namespace spillway
