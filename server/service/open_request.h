#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "server/batcher/batcher.h"
#include "server/service/admission/ticket.h"
#include "server/service/grammar/reply_grammars.h"
#include "server/service/reply/choice_writer.h"
#include "server/service/service.h"
#include "server/service/telemetry/metrics.h"
#include "server/service/workers/workers.h"

namespace spillway {

struct PreparedRequest {
  std::vector<Submission> submissions;  // for the batcher, once the grammars have started
  ReplyGrammars grammars;
  std::stop_token ended;  // only if there are grammars
};

// One request from its arrival to its last update.
//
// Any thread may signal it. Signals are merged into runs of Advance on a worker, which never
// overlap, and none starts before Begin or after the end. So only the state that signals carry
// needs guarding, and the end comes exactly once.
class OpenRequest final : public Generation, public std::enable_shared_from_this<OpenRequest> {
 public:
  // The workers and the metrics must last until the listener has had the last update.
  OpenRequest(std::shared_ptr<Ticket> ticket, Workers& workers, Metrics& metrics,
              Listener listener);

  [[nodiscard]] const std::shared_ptr<Ticket>& ticket() const { return ticket_; }

  // Checks and encodes the request. Call it before Begin.
  absl::StatusOr<PreparedRequest> Prepare(const GenerationRequest& request,
                                          const ServedModel& model, const EngineLimits& limits);
  // Before Begin: the batcher's answer will come through SettleAdmission, on any thread. Until then
  // the only update can be an error.
  void DeferAdmission() { admitted_ = false; }
  void SettleAdmission(absl::Status admission);
  // Says whether the batcher took the request. `on_end` runs after the last update.
  void Begin(absl::Status admission, std::function<void()> on_end);

  void Next() override;
  void Cancel() override;
  // Ends the request with this error, unless another end comes first.
  void Abort(absl::Status error);
  // Looks for an eviction, a stalled reader or a silent stream. One thread calls it, again and
  // again.
  void Watch(const ServiceOptions& options);

 private:
  struct Sequence {
    std::shared_ptr<Outbox> outbox;
    ChoiceWriter writer;
    std::shared_ptr<ChoiceGuide> guide;  // may be null
    bool counts_prompt = false;          // the usage has each prompt once, whatever n is
    std::optional<BatchClock::time_point> last_token;
  };

  std::shared_ptr<ChoiceGuide> MakeGuide(const GenerationRequest& request,
                                         const TokenIds& stop_tokens);
  [[nodiscard]] absl::Status CheckReplySize(int64_t generated_tokens) const;
  void Wake();
  void Signal();
  void PostRun();
  void Run();
  bool Advance();  // false once the request has ended
  absl::Status CollectSome(std::vector<ReplyChoice>& pieces);
  absl::Status Collect(Sequence& sequence, std::vector<ReplyChoice>& pieces);
  void Observe(const Delivery& delivery, Sequence& sequence);
  void FinishWhole();
  void End(absl::Status status, std::vector<ReplyChoice> choices);

  const std::shared_ptr<Ticket> ticket_;
  Workers& workers_;
  Metrics& metrics_;
  const BatchClock::time_point arrived_ = BatchClock::now();

  std::atomic<int> signals_ = 1;  // not yet acted on; the first is Begin's
  std::atomic<bool> admitted_ = true;
  std::atomic<bool> wanted_ = false;
  std::atomic<bool> has_news_ = true;
  std::atomic<bool> keep_alive_due_ = true;  // the first tells of acceptance
  // When a stream's last update was given or the next asked for, whichever came later.
  std::atomic<BatchClock::time_point> last_exchange_ = BatchClock::time_point::max();

  Listener listener_;
  std::function<void()> on_end_;
  bool stream_ = false;
  bool logprobs_ = false;
  BatchClock::time_point queued_;
  std::shared_ptr<const GuideSettings> guide_settings_;  // if any choice has a guide
  std::vector<Sequence> sequences_;
  size_t next_to_collect_ = 0;
  std::vector<ReplyChoice> whole_choices_;  // unless streaming
  std::optional<int64_t> most_generated_tokens_;
  Usage usage_;
};

}  // namespace spillway
