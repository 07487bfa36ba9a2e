#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "server/batcher/scheduling/scheduler.h"
#include "server/batcher/token_constraint.h"
#include "tests/unit/server/batcher/fake_engine.h"

namespace spillway {

// Allows about half of the fake vocabulary, chosen by all of the output so far.
inline uint32_t FakeMask(std::span<const int32_t> output) {
  uint64_t hash = 7;
  for (const int32_t token : output) hash = (hash + token + 1) * 0x9e3779b97f4a7c15;
  return static_cast<uint32_t>(hash >> 40) | 1U << (4 + output.size() % 8);  // no stop token
}

// Answers a constraint with those masks, when the test lets it.
struct FakeGrammar {
  void Answer() {
    if (constraint->masks_given() > std::ssize(*heard)) return;
    const uint32_t mask = FakeMask(*heard);
    constraint->SetMask({&mask, 1});
  }

  std::shared_ptr<std::vector<int32_t>> heard = std::make_shared<std::vector<int32_t>>();
  std::shared_ptr<TokenConstraint> constraint = std::make_shared<TokenConstraint>(
      [tokens = heard](int32_t token) { tokens->push_back(token); });
  bool answering = true;
};

// A request for `max_tokens` after a prompt that depends on its size and on `seed`.
TokenRequest MakeRequest(int prompt_size, int max_tokens, uint64_t seed = 0);

// One request's reader, and all that it has read.
struct Client {
  // Fails the test if anything comes twice or out of order.
  void Read();
  // Compares what was read with the request run alone, one token at a time and with no batcher.
  // A request that was ended from outside need only be a prefix of that.
  void ExpectSameAsAlone(int max_context = FakeEngine::kLimits.max_context) const;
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
  // In each turn the scheduler advances once, and then the clients read and send masks.
  void Run(int turns);
  void Run(BatchClock::duration time) { Run(static_cast<int>(time / kTurn)); }
  // Runs until every request has ended, and checks each of them and that nothing is left over.
  void Finish();

  FakeEngine engine;
  BatchClock::time_point now;
  Scheduler scheduler;
  std::deque<Client> clients;
  BatchClock::duration sleep{};  // what the last turn allowed
};

}  // namespace spillway
