#include "server/service/service.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <ctime>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "base/sizes.h"
#include "server/service/catch_exceptions.h"
#include "server/service/errors.h"
#include "server/service/generation/open_request.h"
#include "server/service/generation/request_intake.h"
#include "server/service/generation/request_registry.h"
#include "server/service/prompt/prompts.h"
#include "server/service/request_limits.h"
#include "server/service/settings.h"
#include "server/service/telemetry/metrics.h"
#include "server/service/workers.h"

namespace spillway {
namespace {

// The memory needed to format a tokenize or detokenize reply, with its copies.
constexpr int64_t kReplyBytesPerId = 20;
constexpr int64_t kReplyBytesPerTextByte = 6;
constexpr std::chrono::milliseconds kWatchInterval(250);

bool HaveNames(const std::optional<std::vector<ApiKey>>& keys) {
  return keys && std::ranges::any_of(*keys, [](const ApiKey& key) { return !key.name.empty(); });
}

// Makes glibc return the memory of ended requests to the system. Only the watcher thread
// calls Poll.
class HeapTrimmer {
 public:
  // By default glibc raises these thresholds whenever a large block is freed, and then keeps such
  // blocks for each thread.
  static void FixThresholds() {
    mallopt(M_MMAP_THRESHOLD, kMiB);
    mallopt(M_TRIM_THRESHOLD, 2 * kMiB);
  }

  // Small blocks are returned only by a trim. `released` is the total that requests have reported,
  // and a block may be freed a little after its report, so two polls in a row trim.
  void Poll(size_t released) {
    if (released - released_at_trim_ >= 16 * kMiB) {
      released_at_trim_ = released;
      trims_due_ = 2;
    }
    if (trims_due_ == 0) return;
    --trims_due_;
    malloc_trim(0);
  }

 private:
  size_t released_at_trim_ = 0;
  int trims_due_ = 0;
};

}  // namespace

// Members are destroyed from the bottom up: the watcher stops first, and then the workers finish
// their tasks, which may use everything above them.
struct Service::State {
  explicit State(ServiceOptions service_options) : options(std::move(service_options)) {}

  // Runs on an intake thread.
  absl::Status ReadAndSubmit(const Service& service, const RequestReader& read,
                             const std::shared_ptr<OpenRequest>& open) {
    SPILLWAY_RETURN_IF_ERROR(open->ticket()->status());
    SPILLWAY_RETURN_IF_ERROR(registry.status());
    SPILLWAY_ASSIGN_OR_RETURN(GenerationRequest request, read());
    SPILLWAY_ASSIGN_OR_RETURN(const ServedModel* served, service.FindModel(request.model));
    AddDefaults(*served, request);
    return intake->Submit(request, open);
  }

  void Watch() {
    HeapTrimmer trimmer;
    while (registry.WaitAndPoll(kWatchInterval, options)) {
      CatchExceptions([this] { workers.ExpediteCancelled(); }).IgnoreError();
      trimmer.Poll(account->released());
    }
  }

  const ServiceOptions options;
  Metrics metrics{HaveNames(options.api_keys)};
  const std::shared_ptr<MemoryAccount> account =
      std::make_shared<MemoryAccount>(options.max_request_bytes);
  ApiKeyStore api_keys;

  // Start sets these two once. They may be read after the registry has been seen to be started.
  std::optional<ServedModel> model;
  std::optional<RequestIntake> intake;

  std::atomic<bool> draining = false;
  const DrainHold drain_hold = std::make_shared<char>();  // each further owner is a hold
  RequestRegistry registry;
  Workers workers;
  std::jthread watcher{[this] { Watch(); }};
};

Service::Service(ServiceOptions options) : state_(std::make_unique<State>(std::move(options))) {
  if (state_->options.api_keys) ReplaceApiKeys(*state_->options.api_keys);
}

Service::~Service() { Stop(); }

void Service::Start(ServedModel model, Batcher& batcher) {
  HeapTrimmer::FixThresholds();  // not earlier, since loading gains from reusing large blocks
  model.max_context = batcher.limits().max_context;
  model.vocab_size = batcher.limits().vocab_size;
  model.keeps_snapshots = batcher.limits().has_states() && batcher.limits().prefix_page_tokens > 0;
  model.created = std::time(nullptr);
  state_->metrics.DescribeModel(model.name, model.device, batcher.limits());
  SPILLWAY_CHECK(!state_->model);
  state_->model = std::move(model);
  state_->intake.emplace(*state_->model, batcher.limits(), state_->metrics, state_->registry,
                         state_->workers);
  state_->registry.Start(batcher);
}

void Service::Drain() { state_->draining = true; }

bool Service::draining() const { return state_->draining; }

DrainHold Service::HoldDrain() const { return state_->drain_hold; }

int64_t Service::drain_holds() const { return state_->drain_hold.use_count() - 1; }

void Service::Stop() { state_->registry.Stop(state_->workers); }

absl::Status Service::health() const {
  SPILLWAY_RETURN_IF_ERROR(state_->registry.status());
  return draining() ? ShuttingDown() : absl::OkStatus();
}

absl::StatusOr<const ServedModel*> Service::FindModel(std::string_view name) const {
  SPILLWAY_RETURN_IF_ERROR(state_->registry.status());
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

absl::StatusOr<ServiceStatus> Service::status() const {
  if (draining()) return ShuttingDown();
  ServiceStatus now;
  if (!state_->registry.snapshot().started) return now;
  SPILLWAY_RETURN_IF_ERROR(state_->registry.IfServing([&](const Batcher& batcher) {
    now = {&*state_->model, batcher.stats(), batcher.expert_map()};
    return absl::OkStatus();
  }));
  return now;
}

std::string Service::RenderMetrics() const {
  const auto [status, started, stats] = state_->registry.snapshot();
  const bool ready = status.ok() && !draining();
  std::string text = state_->metrics.Render(ready, stats, state_->account->used());
  if (options().vllm_metrics && started) text += RenderVllmMetrics(state_->model->name, stats);
  return text;
}

std::shared_ptr<Generation> Service::Generate(std::shared_ptr<Ticket> ticket, RequestReader read,
                                              Listener listener) {
  State* state = state_.get();
  auto open =
      std::make_shared<OpenRequest>(ticket, state->workers, state->metrics, std::move(listener));
  state->registry.Add(open);
  Offload(std::move(ticket), [this, state, open, read = std::move(read)] {
    absl::Status admission =
        CatchExceptions([&] { return state->ReadAndSubmit(*this, read, open); });
    open->Begin(std::move(admission), [state, open] { state->registry.Remove(open); });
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
  SPILLWAY_RETURN_IF_ERROR(
      ticket.RunMetered(Ticket::Use::kReading, TimeLimitOf(TaskCost::kHeavy), [&] {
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
    std::exchange(work, nullptr)();  // destroys the body that it has captured
    ticket->ForceHold(Ticket::Use::kBody, 0);
    ticket->ForceHold(Ticket::Use::kReading, 0);
  };
  state_->workers.Post(Workers::Kind::kIntake, CostOfBytes(bytes),
                       {std::move(ticket), std::move(run), bytes});
}

}  // namespace spillway
