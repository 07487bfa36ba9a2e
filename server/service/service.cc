#include "server/service/service.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <ctime>
#include <deque>
#include <mutex>
#include <thread>
#include <unordered_set>
#include <utility>

#include "base/sizes.h"
#include "server/service/catch_exceptions.h"
#include "server/service/errors.h"
#include "server/service/open_request.h"
#include "server/service/prompt/prompts.h"
#include "server/service/request_limits.h"
#include "server/service/settings.h"
#include "server/service/telemetry/metrics.h"
#include "server/service/telemetry/vllm_metrics.h"
#include "server/service/workers/workers.h"

namespace spillway {
namespace {

// To write the reply of a request that only tokenizes or detokenizes, with its copies.
constexpr int64_t kReplyBytesPerId = 20;
constexpr int64_t kReplyBytesPerTextByte = 6;
constexpr std::chrono::milliseconds kWatchInterval(250);

absl::Status ShuttingDown() { return absl::UnavailableError("the server is shutting down"); }

bool HaveNames(const std::optional<std::vector<ApiKey>>& keys) {
  return keys && std::ranges::any_of(*keys, [](const ApiKey& key) { return !key.name.empty(); });
}

void ReleaseBody(Ticket& ticket) {
  ticket.ForceHold(Ticket::Use::kBody, 0);
  ticket.ForceHold(Ticket::Use::kReading, 0);
}

// Left alone, glibc learns to keep ever larger blocks for each thread that once freed one, and
// memory that the account has got back would stay with the process.
void KeepAllocatorLean() {
  mallopt(M_MMAP_THRESHOLD, kMiB);
  mallopt(M_TRIM_THRESHOLD, 2 * kMiB);
}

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

  absl::Status Prepare(const Service& service, const RequestReader& read, OpenRequest& open) {
    SPILLWAY_RETURN_IF_ERROR(open.ticket()->status());
    SPILLWAY_RETURN_IF_ERROR(CanServe());
    SPILLWAY_ASSIGN_OR_RETURN(GenerationRequest request, read());
    SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* served, service.FindModel(request.model));
    AddDefaultStops(served->defaults, request);
    SPILLWAY_ASSIGN_OR_RETURN(PreparedRequest prepared, open.Prepare(request, *served, limits));
    if (prepared.grammars.StartKept(*grammar_compiler)) {
      return Submit(std::move(prepared.submissions));
    }
    open.DeferAdmission();
    SubmitOnceCompiled(open.shared_from_this(),
                       std::make_shared<PreparedRequest>(std::move(prepared)), Effort::kLight);
    return absl::OkStatus();
  }

  // A grammar's size says little of its cost. So a compile that outlasts its effort's time starts
  // again at the next, which wastes at most a second.
  void SubmitOnceCompiled(const std::shared_ptr<OpenRequest>& open,
                          const std::shared_ptr<PreparedRequest>& prepared, Effort effort) {
    const auto compile = [this, open, prepared, effort] {
      Ticket& ticket = *open->ticket();
      SPILLWAY_RETURN_IF_ERROR(ticket.status());
      absl::Status compiled = ticket.RunMetered(Ticket::Use::kGrammars, TimeFor(effort), [&] {
        return prepared->grammars.CompileAndStart(*grammar_compiler, prepared->ended);
      });
      if (!absl::IsAborted(compiled)) {
        SPILLWAY_RETURN_IF_ERROR(compiled);
        open->SettleAdmission(Submit(std::move(prepared->submissions)));
        return absl::OkStatus();
      }
      ticket.ForceHold(Ticket::Use::kGrammars, prepared->grammars.bytes());
      const std::scoped_lock lock(mutex);  // after Stop, the workers may be going
      SPILLWAY_RETURN_IF_ERROR(CanServeLocked());
      SubmitOnceCompiled(open, prepared,
                         effort == Effort::kLight ? Effort::kMedium : Effort::kHeavy);
      return absl::OkStatus();
    };
    const auto run = [open, compile] {
      if (absl::Status failure = CatchExceptions(compile); !failure.ok())
        open->Abort(std::move(failure));
    };
    workers.Post(Workers::Kind::kCompile, effort,
                 {open->ticket(), run, prepared->grammars.bytes()});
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
      CatchExceptions([this] { workers.HurryUnwanted(); }).IgnoreError();
      ReturnFreedMemory();
      lock.lock();
    }
  }

  // Small blocks stay with the allocator until it is told. Their owner may free them a little after
  // the account has heard, so it is told twice.
  void ReturnFreedMemory() {
    const size_t released = account->released();
    if (released - returned_bytes >= 16 * kMiB) {
      returned_bytes = released;
      trims_due = 2;
    }
    if (trims_due == 0) return;
    --trims_due;
    malloc_trim(0);
  }

  const ServiceOptions options;
  Metrics metrics{HaveNames(options.api_keys)};
  const std::shared_ptr<MemoryAccount> account =
      std::make_shared<MemoryAccount>(options.max_request_bytes);
  size_t returned_bytes = 0;  // these two are the watcher's
  int trims_due = 0;

  ApiKeyStore api_keys;

  mutable std::mutex mutex;
  std::condition_variable changed;
  std::optional<ServedModel> model;                 // never changed once set
  std::optional<GrammarCompiler> grammar_compiler;  // set with it
  EngineLimits limits;                              // likewise
  Batcher* batcher = nullptr;                       // from Start to Stop
  bool stopped = false;
  std::atomic<bool> draining = false;
  const DrainHold drain_hold = std::make_shared<char>();  // its other owners are the holds
  std::unordered_set<std::shared_ptr<OpenRequest>> open_requests;

  Workers workers;
  std::jthread watcher{[this] { WatchRequests(); }};
};

Service::Service(ServiceOptions options) : state_(std::make_unique<State>(std::move(options))) {
  if (state_->options.api_keys) ReplaceApiKeys(*state_->options.api_keys);
}

Service::~Service() { Stop(); }

void Service::Start(ServedModel model, Batcher& batcher) {
  KeepAllocatorLean();  // only now, since loading gains from reusing large blocks
  model.max_context = batcher.limits().max_context;
  model.vocab_size = batcher.limits().vocab_size;
  model.keeps_snapshots = batcher.limits().has_states() && batcher.limits().prefix_page_tokens > 0;
  model.created = std::time(nullptr);
  state_->metrics.DescribeModel(model.name, model.device, batcher.limits());
  const std::scoped_lock lock(state_->mutex);
  SPILLWAY_CHECK(!state_->model);
  state_->grammar_compiler.emplace(model.tokenizer, model.vocab_size, model.defaults.eos_token_ids);
  state_->model = std::move(model);
  state_->limits = batcher.limits();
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
  state_->workers.HurryUnwanted();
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

const ServiceOptions& Service::options() const { return state_->options; }

void Service::ReplaceApiKeys(std::vector<ApiKey> keys) {
  for (const ApiKey& key : keys) state_->metrics.CountsOfKey(key.name);
  state_->api_keys.Replace(std::move(keys));
}

absl::StatusOr<std::string> Service::Authorize(std::string_view authorization) const {
  if (!state_->options.api_keys) return std::string();
  return state_->api_keys.Authorize(authorization);
}

absl::StatusOr<std::shared_ptr<Ticket>> Service::Admit(std::string_view authorization,
                                                       std::string_view address) {
  absl::StatusOr<std::string> name = Authorize(authorization);
  if (!name.ok()) {
    state_->metrics.CountRefusedKey();
    return name.status();
  }
  const uint64_t client = std::hash<std::string_view>()(name->empty() ? address : *name);
  return std::make_shared<Ticket>(state_->account, client, *std::move(name));
}

std::shared_ptr<Ticket> Service::AdmitUnchecked() const {
  return std::make_shared<Ticket>(state_->account, /*client=*/0, /*key_name=*/"");
}

std::string Service::RenderMetrics() const {
  std::unique_lock lock(state_->mutex);
  const bool ready = state_->HealthLocked().ok();
  const BatcherStats stats = state_->batcher != nullptr ? state_->batcher->stats() : BatcherStats{};
  const bool with_vllm = state_->options.vllm_metrics && state_->model;
  lock.unlock();
  std::string text = state_->metrics.Render(ready, stats, state_->account->used());
  if (with_vllm) text += RenderVllmMetrics(state_->model->name, stats);
  return text;
}

std::shared_ptr<Generation> Service::Generate(std::shared_ptr<Ticket> ticket, RequestReader read,
                                              Listener listener) {
  State* state = state_.get();
  auto open =
      std::make_shared<OpenRequest>(ticket, state->workers, state->metrics, std::move(listener));
  {
    const std::scoped_lock lock(state->mutex);
    state->open_requests.insert(open);
  }
  Offload(std::move(ticket), [this, state, open, read = std::move(read)] {
    absl::Status admission = CatchExceptions([&] { return state->Prepare(*this, read, *open); });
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
  const auto generation =
      Generate(AdmitUnchecked(), [&request] { return std::move(request); }, listener);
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

absl::StatusOr<TokenIds> Service::Tokenize(const TokenizeRequest& request, Ticket& ticket) const {
  SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* model, FindModel(request.model));
  TokenIds ids;
  SPILLWAY_RETURN_IF_ERROR(ticket.RunMetered(Ticket::Use::kReading, TimeFor(Effort::kHeavy), [&] {
    SPILLWAY_ASSIGN_OR_RETURN(ids,
                              CatchExceptions([&] { return TokenizePrompt(request, *model); }));
    return absl::OkStatus();
  }));
  SPILLWAY_RETURN_IF_ERROR(
      ticket.HoldMore(Ticket::Use::kReading, std::ssize(ids) * kReplyBytesPerId));
  return ids;
}

absl::StatusOr<std::string> Service::Detokenize(const DetokenizeRequest& request,
                                                Ticket& ticket) const {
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
  SPILLWAY_RETURN_IF_ERROR(
      ticket.HoldMore(Ticket::Use::kReading, static_cast<int64_t>(bytes) * kReplyBytesPerTextByte));
  return CatchExceptions([&]() -> absl::StatusOr<std::string> {
    return tokenizer.Decode(request.tokens, request.skip_special_tokens);
  });
}

void Service::Offload(std::shared_ptr<Ticket> ticket, std::function<void()> work) {
  const size_t bytes = ticket->held(Ticket::Use::kBody) * ticket->inflation();
  auto run = [ticket, work = std::move(work)]() mutable {
    std::exchange(work, nullptr)();  // the body goes with it
    ReleaseBody(*ticket);
  };
  state_->workers.Post(Workers::Kind::kIntake, EffortOfBytes(bytes),
                       {std::move(ticket), std::move(run), bytes});
}

}  // namespace spillway
