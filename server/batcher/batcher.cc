#include "server/batcher/batcher.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

#include "server/batcher/scheduling/scheduler.h"
#include "server/batcher/step_watchdog.h"

namespace spillway {

// Hands sequences from any thread to the scheduler, and runs it. The lock is never held while the
// engine works or an outbox wakes.
class Batcher::EngineThread {
 public:
  EngineThread(Engine& engine, const BatcherOptions& options)
      : engine_(engine),
        scheduler_(engine, options, BatchClock::now,
                   [this](const Sequence& ended) { CountOpen(ended.owner(), -1); }),
        capacity_(static_cast<uint64_t>(scheduler_.slot_count()) + std::max(options.max_queue, 0)),
        overflow_(std::max(options.max_queue, 0) / 8),
        watchdog_(options.step_timeout,
                  [this, timeout = options.step_timeout] { FailStuckStep(timeout); }),
        thread_([this] { Run(); }) {}

  [[nodiscard]] const EngineLimits& limits() const { return engine_.limits(); }

  [[nodiscard]] absl::Status CheckRoom(Owner owner, size_t sequences) const {
    if (sequences > capacity_) {
      return InvalidArgument("{} prompts are more than the {} that the queue holds; send fewer",
                             sequences, capacity_);
    }
    const uint64_t open = OpenRequests() + sequences;
    if (open <= capacity_ || open <= capacity_ + OverflowFor(owner, sequences))
      return absl::OkStatus();
    return absl::ResourceExhaustedError("the queue is full; retry later");
  }

  void WakeOnMasks(TokenConstraint& constraint) {
    constraint.WakeOnMask([this] {
      {
        const std::lock_guard lock(mutex_);
        mask_arrived_ = true;
      }
      wake_.notify_one();
    });
  }

  absl::Status Enqueue(std::vector<std::unique_ptr<Sequence>> sequences) {
    {
      const std::lock_guard lock(mutex_);
      if (!health_.ok()) return health_;
      SPILLWAY_RETURN_IF_ERROR(CheckRoom(sequences.front()->owner(), sequences.size()));
      CountOpen(sequences.front()->owner(), std::ssize(sequences));
      accepted_ += sequences.size();
      for (auto& sequence : sequences) arrivals_.push_back(std::move(sequence));
    }
    wake_.notify_one();
    return absl::OkStatus();
  }

  [[nodiscard]] BatcherStats stats() const {
    const SchedulerCounters& counters = scheduler_.counters();
    const int open = static_cast<int>(OpenRequests());
    const int running = std::min(counters.running.load(), open);
    return {.running = running,
            .waiting = open - running,
            .preemptions = counters.preemptions,
            .prompt_tokens = counters.prompt_tokens,
            .cached_tokens = counters.cached_tokens,
            .generated_tokens = counters.generated_tokens,
            .late_masks = counters.late_masks,
            .steps = counters.steps,
            .cache_usage = counters.cache_usage,
            .memory = engine_.memory(),
            .experts = engine_.expert_stats()};
  }

  [[nodiscard]] ExpertMap expert_map() const { return engine_.expert_map(); }

  [[nodiscard]] absl::Status health() const {
    const std::lock_guard lock(mutex_);
    return health_;
  }

  [[nodiscard]] absl::Status engine_failure() const {
    const std::lock_guard lock(mutex_);
    return engine_failure_;
  }

  void Stop() {
    Close(absl::UnavailableError("the server is stopping; retry later"));
    {
      std::unique_lock lock(mutex_);
      state_changed_.wait(lock, [this] { return state_ != State::kRunning; });
      if (state_ != State::kFinished) return;
    }
    std::call_once(joined_, [this] { thread_.join(); });
  }

 private:
  enum class State : uint8_t { kRunning, kStuck, kFinished };

  [[nodiscard]] uint64_t OpenRequests() const {
    const uint64_t ended = scheduler_.counters().ended;  // read first, so that it is the smaller
    return accepted_ - ended;
  }

  void CountOpen(Owner owner, int64_t sequences) {
    const std::lock_guard lock(shares_mutex_);
    open_.Add(owner, sequences);
  }

  // The overflow keeps one client from filling the queue and having all others refused. The client
  // that filled it may use only half, for its smaller requests.
  [[nodiscard]] uint64_t OverflowFor(Owner owner, size_t sequences) const {
    const std::lock_guard lock(shares_mutex_);
    const auto larger = open_.FindVictim(owner, static_cast<int64_t>(sequences), /*times=*/2);
    if (!larger) return 0;
    return larger->client == owner.client ? overflow_ / 2 : overflow_;
  }

  void Close(absl::Status cause) {
    {
      const std::lock_guard lock(mutex_);
      if (health_.ok()) health_ = std::move(cause);
    }
    wake_.notify_one();
  }

  void Fail(const absl::Status& cause) {
    const std::lock_guard lock(mutex_);
    engine_failure_.Update(absl::UnavailableError("the engine failed: " + MessageOf(cause)));
    if (health_.ok()) health_ = engine_failure_;
  }

  void FailStuckStep(std::chrono::duration<double> timeout) {
    Fail(
        absl::DeadlineExceededError(fmt::format("a step is stuck, with no progress in the {:g} s "
                                                "of --step-timeout; check the device and the disk",
                                                timeout.count())));
    SetState(State::kStuck);
  }

  void SetState(State state) {
    const std::lock_guard lock(mutex_);
    state_ = std::max(state_, state);  // the watchdog may report a step that has since finished
    state_changed_.notify_all();
  }

  // Sleeps for up to `sleep`, unless woken. Returns false once closed, when no more can arrive.
  bool TakeArrivals(BatchClock::duration sleep) {
    std::vector<std::unique_ptr<Sequence>> arrivals;
    bool open = false;
    {
      std::unique_lock lock(mutex_);
      if (sleep > BatchClock::duration::zero()) {
        wake_.wait_for(lock, sleep,
                       [this] { return mask_arrived_ || !arrivals_.empty() || !health_.ok(); });
      }
      mask_arrived_ = false;
      arrivals.swap(arrivals_);
      open = health_.ok();
    }
    for (auto& sequence : arrivals) scheduler_.Add(std::move(sequence));
    return open;
  }

  void Run() {
    absl::StatusOr<BatchClock::duration> sleep = BatchClock::duration::zero();
    while (TakeArrivals(sleep.value_or(BatchClock::duration::zero()))) {
      sleep = watchdog_.Watch([this] { return scheduler_.Advance(); });
      if (!sleep.ok()) Fail(sleep.status());
    }
    scheduler_.EndAll(health());
    if (sleep.ok()) {
      const absl::Status drained = watchdog_.Watch([this] { return scheduler_.Drain(); });
      if (!drained.ok()) Fail(drained);
    }
    SetState(State::kFinished);
  }

  Engine& engine_;
  Scheduler scheduler_;
  const uint64_t capacity_;
  const uint64_t overflow_;
  std::atomic<uint64_t> accepted_ = 0;

  mutable std::mutex shares_mutex_;
  FairShare open_;  // running and waiting sequences

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::unique_ptr<Sequence>> arrivals_;
  bool mask_arrived_ = false;
  absl::Status health_;
  absl::Status engine_failure_;
  std::condition_variable state_changed_;
  State state_ = State::kRunning;

  StepWatchdog watchdog_;
  std::once_flag joined_;
  std::jthread thread_;  // last, so that it starts with everything else in place
};

Batcher::Batcher(Engine& engine, const BatcherOptions& options)
    : thread_(std::make_unique<EngineThread>(engine, options)) {}

Batcher::~Batcher() { Stop(); }

absl::Status Batcher::Submit(std::vector<Submission> submissions) {
  if (submissions.empty()) return health();
  for (const Submission& submission : submissions) {
    SPILLWAY_RETURN_IF_ERROR(CheckTokenRequest(submission.request, limits()));
  }
  // Enqueue checks again. This early check saves building the sequences of a refused request.
  SPILLWAY_RETURN_IF_ERROR(health());
  SPILLWAY_RETURN_IF_ERROR(
      thread_->CheckRoom(submissions.front().request.owner, submissions.size()));

  std::vector<std::unique_ptr<Sequence>> sequences;
  for (Submission& submission : submissions) {
    if (submission.constraint) thread_->WakeOnMasks(*submission.constraint);
    sequences.push_back(std::make_unique<Sequence>(std::move(submission.request),
                                                   std::move(submission.outbox), limits(),
                                                   std::move(submission.constraint)));
  }
  return thread_->Enqueue(std::move(sequences));
}

absl::Status Batcher::Submit(TokenRequest request, std::shared_ptr<Outbox> outbox) {
  std::vector<Submission> submissions;
  submissions.push_back({std::move(request), std::move(outbox)});
  return Submit(std::move(submissions));
}

const EngineLimits& Batcher::limits() const { return thread_->limits(); }

BatcherStats Batcher::stats() const { return thread_->stats(); }

ExpertMap Batcher::expert_map() const { return thread_->expert_map(); }

absl::Status Batcher::health() const { return thread_->health(); }

absl::Status Batcher::engine_failure() const { return thread_->engine_failure(); }

void Batcher::Stop() { thread_->Stop(); }

}  // namespace spillway
