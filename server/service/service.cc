#include "server/service/service.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <ctime>
#include <deque>
#include <mutex>
#include <thread>
#include <unordered_set>
#include <utility>

#include "engine/grammar/spare_memory.h"
#include "server/service/api_key.h"
#include "server/service/compile_queue.h"
#include "server/service/contained.h"
#include "server/service/errors.h"
#include "server/service/metrics.h"
#include "server/service/open_request.h"
#include "server/service/prompts.h"
#include "server/service/request_limits.h"
#include "server/service/settings.h"
#include "server/service/vllm_metrics.h"
#include "server/service/worker_pool.h"

namespace spillway {
namespace {

constexpr int kIntakeThreads = 4;
constexpr int kMaskThreads = 16;  // nearly always asleep, but a slow grammar holds two
constexpr int kMaskNiceness = 5;  // so that a slow mask takes little from the engine's cores
constexpr int kOffloadThreads = 2;
constexpr int kOutputThreads = 2;
constexpr std::chrono::milliseconds kWatchInterval(250);

absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

}  // namespace

struct Service::State {
  explicit State(ServiceOptions service_options) : options(std::move(service_options)) {}

  [[nodiscard]] absl::Status HealthLocked() const {
    SPILLWAY_RETURN_IF_ERROR(CanServeLocked());
    return draining ? ShuttingDown() : absl::OkStatus();
  }

  [[nodiscard]] absl::Status CanServe() const {
    const std::scoped_lock lock(mutex);
    return CanServeLocked();
  }

  [[nodiscard]] absl::Status CanServeLocked() const {
    if (batcher != nullptr) return batcher->health();
    return stopped ? ShuttingDown()
                   : absl::UnavailableError("the model is still loading; try again shortly");
  }

  absl::Status Admit(const Service& service, const RequestReader& read, OpenRequest& open) {
    SPILLWAY_RETURN_IF_ERROR(open.abort_status());
    SPILLWAY_RETURN_IF_ERROR(CanServe());
    SPILLWAY_ASSIGN_OR_RETURN(const GenerationRequest request, read());
    SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* served, service.FindModel(request.model));
    SPILLWAY_ASSIGN_OR_RETURN(PreparedRequest prepared, open.Prepare(request, *served, masks));
    if (prepared.grammars.StartKept(*grammar_compiler)) {
      return Submit(std::move(prepared.submissions));
    }
    return SubmitOnceCompiled(open, std::make_shared<PreparedRequest>(std::move(prepared)));
  }

  absl::Status SubmitOnceCompiled(OpenRequest& open,
                                  const std::shared_ptr<PreparedRequest>& prepared) {
    open.DeferAdmission();
    const auto run = [this, prepared, weak = open.weak_from_this()] {
      absl::Status admission = Contained([&] {
        SPILLWAY_RETURN_IF_ERROR(
            prepared->grammars.CompileAndStart(*grammar_compiler, prepared->ended));
        return Submit(std::move(prepared->submissions));
      });
      if (const auto waiting = weak.lock()) waiting->SettleAdmission(std::move(admission));
    };
    return compiles.Add({.run = run, .abandoned = prepared->ended, .bytes = prepared->bytes()});
  }

  absl::Status Submit(std::vector<Submission> submissions) {
    const std::scoped_lock lock(mutex);
    SPILLWAY_RETURN_IF_ERROR(CanServeLocked());
    return batcher->Submit(std::move(submissions));
  }

  void Forget(const std::shared_ptr<OpenRequest>& request) {
    const std::scoped_lock lock(mutex);
    open_requests.erase(request);
    if (stopped) changed.notify_all();
  }

  [[nodiscard]] absl::Status EngineFailureLocked() const {
    return batcher != nullptr ? batcher->engine_failure() : absl::OkStatus();
  }

  void WatchRequests() {
    std::unique_lock lock(mutex);
    while (!changed.wait_for(lock, kWatchInterval, [this] { return stopped; })) {
      const absl::Status failure = EngineFailureLocked();
      for (const auto& request : open_requests) {
        failure.ok() ? request->Watch(options) : request->Abort(failure);
      }
      lock.unlock();
      ReturnGrammarMemory();
      lock.lock();
    }
  }

  const ServiceOptions options;
  Metrics metrics;

  mutable std::mutex mutex;
  std::condition_variable changed;
  std::optional<ServedModel> model;                 // never changed once set
  std::optional<GrammarCompiler> grammar_compiler;  // set with it
  Batcher* batcher = nullptr;                       // from Start to Stop
  bool stopped = false;
  std::atomic<bool> draining = false;
  const DrainHold drain_hold = std::make_shared<char>();  // its other owners are the holds
  std::unordered_set<std::shared_ptr<OpenRequest>> open_requests;

  // Separate pools, so that huge prompts cannot hold up the tokens of running streams, nor text
  // that is only tokenized, which no context bounds, the start of new ones.
  WorkerPool output{"output", kOutputThreads};
  WorkerPool masks{"masks", kMaskThreads, kMaskNiceness};
  CompileQueue compiles{options.max_awaiting_grammar};
  WorkerPool intake{"intake", kIntakeThreads};
  WorkerPool offload{"offload", kOffloadThreads};
  std::jthread watcher{[this] { WatchRequests(); }};
};

Service::Service(ServiceOptions options) : state_(std::make_unique<State>(std::move(options))) {}

Service::~Service() { Stop(); }

void Service::Start(ServedModel model, Batcher& batcher) {
  model.max_context = batcher.limits().max_context;
  model.vocab_size = batcher.limits().vocab_size;
  model.keeps_snapshots = batcher.limits().has_states() && batcher.limits().prefix_page_tokens > 0;
  model.created = std::time(nullptr);
  state_->metrics.DescribeModel(model.name, model.device, batcher.limits());
  const std::scoped_lock lock(state_->mutex);
  SPILLWAY_CHECK(!state_->model);
  state_->grammar_compiler.emplace(model.tokenizer, model.vocab_size, model.defaults.eos_token_ids);
  state_->model = std::move(model);
  if (!state_->stopped) state_->batcher = &batcher;
}

void Service::Drain() { state_->draining = true; }

bool Service::draining() const { return state_->draining; }

DrainHold Service::HoldDrain() const { return state_->drain_hold; }

int64_t Service::drain_holds() const { return state_->drain_hold.use_count() - 1; }

void Service::Stop() {
  std::unique_lock lock(state_->mutex);
  absl::Status cause = state_->EngineFailureLocked();
  cause.Update(ShuttingDown());
  state_->stopped = true;
  state_->batcher = nullptr;
  for (const auto& request : state_->open_requests) request->Abort(cause);
  state_->changed.notify_all();
  state_->changed.wait(lock, [this] { return state_->open_requests.empty(); });
}

absl::Status Service::health() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->HealthLocked();
}

absl::StatusOr<const ServedModel*> Service::FindModel(std::string_view name) const {
  SPILLWAY_RETURN_IF_ERROR(state_->CanServe());
  const ServedModel& model = *state_->model;
  if (!model.name_required || name.empty() || name == model.name) return &model;
  absl::Status status = absl::NotFoundError(
      fmt::format("the model {} does not exist; ask for '{}'", Printable(name), model.name));
  return WithErrorCode(WithParam(std::move(status), "model"), "model_not_found");
}

absl::Status Service::Authorize(std::string_view authorization) const {
  return CheckApiKey(authorization, state_->options.api_key);
}

std::string Service::RenderMetrics() const {
  std::unique_lock lock(state_->mutex);
  const bool ready = state_->HealthLocked().ok();
  const BatcherStats stats = state_->batcher != nullptr ? state_->batcher->stats() : BatcherStats{};
  const bool with_vllm = state_->options.vllm_metrics && state_->model;
  lock.unlock();
  std::string text = state_->metrics.Render(ready, stats);
  if (with_vllm) text += RenderVllmMetrics(state_->model->name, stats);
  return text;
}

std::shared_ptr<Generation> Service::Generate(RequestReader read, Listener listener) {
  State* state = state_.get();
  auto open = std::make_shared<OpenRequest>(state->output, state->metrics, std::move(listener));
  {
    const std::scoped_lock lock(state->mutex);
    state->open_requests.insert(open);
  }
  state->intake.Post([this, state, open, read = std::move(read)] {
    absl::Status admission = Contained([&] { return state->Admit(*this, read, *open); });
    open->Begin(std::move(admission), [state, open] { state->Forget(open); });
  });
  return open;
}

absl::Status Service::GenerateAndWait(GenerationRequest request,
                                      const std::function<bool(const Update&)>& on_update) {
  std::mutex mutex;
  std::condition_variable arrived;
  std::deque<Update> updates;
  const auto listener = [&](Update update) {
    const std::scoped_lock lock(mutex);
    updates.push_back(std::move(update));
    arrived.notify_one();
  };
  const auto generation = Generate([&request] { return std::move(request); }, listener);
  for (bool wanted = true;;) {
    wanted ? generation->Next() : generation->Cancel();
    std::unique_lock lock(mutex);
    arrived.wait(lock, [&] { return !updates.empty(); });
    const Update update = std::move(updates.front());
    updates.pop_front();
    lock.unlock();
    wanted = wanted && on_update(update);
    if (update.end) return *update.end;
  }
}

absl::StatusOr<TokenIds> Service::Tokenize(const TokenizeRequest& request) const {
  SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model, FindModel(request.model));
  return Contained([&] { return TokenizePrompt(request, *model); });
}

absl::StatusOr<std::string> Service::Detokenize(const DetokenizeRequest& request) const {
  SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model, FindModel(request.model));
  const Tokenizer& tokenizer = *model->tokenizer;
  const int vocab_size = std::max(model->vocab_size, tokenizer.vocab_size());
  SPILLWAY_RETURN_IF_ERROR(CheckTokenIds(request.tokens, vocab_size, "tokens"));
  size_t bytes = 0;
  for (const int32_t id : request.tokens) bytes += tokenizer.TokenBytes(id).size();
  if (bytes > kMaxRequestBytes) {
    return BadField("tokens", "stand for more than {} MiB of text; send fewer",
                    kMaxRequestBytes >> 20);
  }
  return Contained([&]() -> absl::StatusOr<std::string> {
    return tokenizer.Decode(request.tokens, request.skip_special_tokens);
  });
}

void Service::Offload(std::function<void()> work) { state_->offload.Post(std::move(work)); }

}  // namespace spillway
