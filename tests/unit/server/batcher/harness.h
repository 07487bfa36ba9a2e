#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "server/batcher/scheduling/scheduler.h"
#include "tests/unit/server/batcher/fake_engine.h"
#include "tests/unit/server/batcher/fake_grammar.h"

namespace spillway {

// A request for `max_tokens` after a prompt that depends on its size and on `seed`.
TokenRequest MakeRequest(int prompt_size, int max_tokens, uint64_t seed = 0);

// One request's reader, and all that it has read.
struct Client {
  // Fails the test if anything comes twice or out of order.
  void Read();
  // Compares what was read with the request run alone, one token at a time and with no batcher.
  // A request that was ended from outside need only be a prefix of that.
  void ExpectFaithful(int max_context = FakeEngine::kLimits.max_context) const;
  [[nodiscard]] std::optional<EndReason> reason() const;

  TokenRequest request;
  std::shared_ptr<Outbox> outbox;
  std::optional<FakeGrammar> grammar;
  bool reading = true;
  bool started = false;
  int cached_tokens = 0;
  std::vector<OutputToken> prompt_scores;
  std::vector<OutputToken> tokens;
  std::optional<Ending> ending;
};

// A scheduler on the fake engine, under a clock that each turn moves by kTurn.
class Harness {
 public:
  static constexpr std::chrono::milliseconds kTurn{10};
  static constexpr int kOutboxCapacity = 8;

  explicit Harness(const EngineLimits& limits = FakeEngine::kLimits,
                   const BatcherOptions& options = {})
      : engine(limits), scheduler(engine, options, [this] { return now; }) {}

  Client& Add(const TokenRequest& request, bool constrained = false);
  // In each turn the scheduler advances once, and then the clients read and answer guides.
  void Run(int turns);
  void Run(BatchClock::duration time) { Run(static_cast<int>(time / kTurn)); }
  // Runs until every request has ended, and checks each of them and that nothing is left over.
  void Finish();

  FakeEngine engine;
  BatchClock::time_point now;
  Scheduler scheduler;
  std::deque<Client> clients;
  BatchClock::duration rest{};  // that the last turn allowed
};

}  // namespace spillway
