#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "tests/unit/server/batcher/harness.h"

namespace spillway {
namespace {

class Random {
 public:
  explicit Random(int seed) : engine_(seed) {}

  int Between(int least, int most) {
    return least + static_cast<int>(engine_() % (most - least + 1));
  }
  bool OneIn(int chances) { return Between(1, chances) == 1; }

 private:
  std::mt19937 engine_;
};

struct EngineKind {
  bool parts = false;   // it can split steps by layers
  bool states = false;  // its model has recurrent layers
};

EngineLimits RandomLimits(Random& random, EngineKind kind) {
  EngineLimits limits = FakeEngine::kLimits;
  limits.max_sequences = random.Between(1, 12);
  limits.min_step_tokens = random.Between(1, 8);
  limits.max_mixed_step_tokens = random.Between(limits.min_step_tokens, limits.max_step_tokens);
  limits.max_steps_in_flight = random.Between(1, 2);
  if (kind.states) limits.state_tokens = random.Between(1, 40);
  if (kind.parts) {
    limits.max_mixed_step_tokens = random.Between(limits.min_step_tokens, 12);
    limits.max_step_tokens = random.Between(16, 200);
    limits.layers = random.Between(2, 7);
    limits.layers_per_part = random.Between(1, 3);
  }
  return limits;
}

// Powers of two keep the fake model's arithmetic exact in any order.
TokenRequest RandomRequest(Random& random) {
  // Each statement draws one number, since compilers evaluate arguments in different orders.
  const int prompt_size = random.Between(1, random.OneIn(5) ? 199 : 20);
  const int max_tokens = random.OneIn(8) ? 0 : random.Between(1, 60);
  TokenRequest request = MakeRequest(prompt_size, max_tokens, random.Between(0, 9999));
  request.score_prompt = random.OneIn(3);
  request.top_logprobs = random.Between(-1, 2);
  if (random.OneIn(4)) request.sampling.repetition_penalty = 2;
  if (random.OneIn(4)) request.sampling.presence_penalty = 0.5;
  if (random.OneIn(4)) request.sampling.frequency_penalty = 0.25;
  if (random.OneIn(3)) request.sampling.logit_bias[random.Between(0, 3)] = 1;
  if (random.OneIn(2)) request.stop_tokens = {random.Between(0, 3), random.Between(0, 3)};
  if (random.OneIn(3)) request.min_tokens = random.Between(1, 30);
  if (random.OneIn(25)) request.prompt[request.prompt.size() / 2] = kPoisonToken;
  return request;
}

// Under every third seed, several clients and requests compete for their shares.
TokenRequest WithRandomOwner(TokenRequest request, Random& random, int seed) {
  if (seed % 3 != 0) return request;
  request.owner.client = random.Between(0, 2);
  request.owner.request = random.Between(0, 2);
  return request;
}

// At the least, the longest sequence just fits.
void LimitCapacity(FakeEngine& engine, Random& random, int most) {
  engine.capacity = random.Between(engine.limits().max_context, most) +
                    static_cast<int>(engine.limits().state_tokens);
}

// Runs every request to its end. Only one that was cancelled may be cut short.
void FinishAll(Harness& harness) {
  for (Client& client : harness.clients) {
    client.reading = true;
    if (client.grammar) client.grammar->answering = true;
  }
  harness.Finish();
  for (const Client& client : harness.clients) {
    const bool cut_short =
        client.reason() > EndReason::kLength && client.reason() != EndReason::kNonFinite;
    EXPECT_TRUE(!cut_short || client.outbox->cancelled());
  }
}

class Property : public testing::TestWithParam<EngineKind> {};
INSTANTIATE_TEST_SUITE_P(Engines, Property,
                         testing::Values(EngineKind{}, EngineKind{.parts = true},
                                         EngineKind{.states = true},
                                         EngineKind{.parts = true, .states = true}),
                         [](const auto& info) {
                           return std::string(info.param.parts ? "Parts" : "WholeSteps") +
                                  (info.param.states ? "AndStates" : "");
                         });

TEST_P(Property, EachRequestGetsWhatItWouldAloneWhateverElseHappens) {
  uint64_t preemptions = 0;
  int abandoned = 0;
  for (int seed = 0; seed < 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Harness harness(RandomLimits(random, GetParam()));
    LimitCapacity(harness.engine, random, 400);
    harness.engine.optimism = random.Between(-30, 300);
    harness.engine.refuses = [&] { return seed % 2 == 1 && random.OneIn(6); };
    for (int turn = 0; turn < 300; ++turn) {
      if (turn == 0 || random.OneIn(6))
        harness.Add(WithRandomOwner(RandomRequest(random), random, seed));
      Client& client = harness.clients[random.Between(0, std::ssize(harness.clients) - 1)];
      if (random.OneIn(40)) client.outbox->Cancel();
      client.reading = !random.OneIn(4);
      harness.Run(1);
    }
    FinishAll(harness);
    preemptions += harness.scheduler.counters().preemptions;
    abandoned += harness.engine.abandoned;
  }
  EXPECT_GT(preemptions, 300);
  EXPECT_EQ(abandoned > 100, GetParam().parts);
}

// Starts with some of what an earlier request sent and got.
TokenRequest RelatedRequest(Random& random, const Client& earlier) {
  TokenRequest request = RandomRequest(random);
  std::vector<int32_t> prompt = earlier.request.prompt;
  for (const OutputToken& token : earlier.tokens) prompt.push_back(token.token);
  if (random.OneIn(2)) prompt.resize(random.Between(1, std::ssize(prompt)));
  if (random.OneIn(2)) prompt.insert(prompt.end(), request.prompt.begin(), request.prompt.end());
  prompt.resize(std::min<size_t>(prompt.size(), 199));
  request.prompt = prompt;
  request.reuse = {.boundaries = {random.Between(0, std::ssize(prompt)), random.Between(0, 250)},
                   .output = !random.OneIn(4)};
  return request;
}

TEST_P(Property, SharedPrefixesAndLateMasksChangeNoAnswer) {
  uint64_t cached_tokens = 0;
  uint64_t late_masks = 0;
  uint64_t preemptions = 0;
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    EngineLimits limits = RandomLimits(random, GetParam());
    limits.prefix_page_tokens = random.Between(2, 8);
    Harness harness(limits);
    LimitCapacity(harness.engine, random, 400);
    harness.engine.optimism = random.Between(-30, 300);
    harness.engine.refuses = [&] { return seed % 2 == 1 && random.OneIn(6); };
    harness.engine.prefixes().evicts = [&] { return random.OneIn(4); };
    harness.Add(RandomRequest(random));
    for (int turn = 0; turn < 300; ++turn) {
      Client& client = harness.clients[random.Between(0, std::ssize(harness.clients) - 1)];
      for (int copies = random.OneIn(12) ? random.Between(1, 3) : 0; copies > 0; --copies) {
        const TokenRequest request = WithRandomOwner(RelatedRequest(random, client), random, seed);
        harness.Add(request, /*constrained=*/random.OneIn(2));
      }
      if (random.OneIn(40)) client.outbox->Cancel();
      client.reading = !random.OneIn(4);
      for (Client& other : harness.clients) {
        if (other.grammar) other.grammar->answering = !random.OneIn(5);
      }
      harness.Run(1);
    }
    FinishAll(harness);
    cached_tokens += harness.scheduler.counters().cached_tokens;
    late_masks += harness.scheduler.counters().late_masks;
    preemptions += harness.scheduler.counters().preemptions;
  }
  EXPECT_GT(cached_tokens, 10'000);
  EXPECT_TRUE(GetParam().states ? late_masks == 0 : late_masks > 300) << late_masks;
  EXPECT_GT(preemptions, 100);
}

// Arrivals outrun the engine throughout, so only the order of service gets anybody through.
TEST_P(Property, TheOldestRequestAdvancesUnderOverload) {
  // It has to wait out those that overtook it or were admitted beside it, and then prefill.
  // Parts take half of the turns from those that it waits for.
  const int max_turns = GetParam().parts ? 2 * 400 : 400;
  for (int seed = 0; seed < 20 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Harness harness(RandomLimits(random, GetParam()));
    LimitCapacity(harness.engine, random, 300);
    harness.engine.refuses = [&] {
      return harness.engine.has_split_step() && seed % 2 == 1 && random.OneIn(4);
    };
    size_t oldest = 0;
    int turns_since_progress = 0;
    for (int turn = 0; turn < 4 * max_turns; ++turn) {
      if (harness.clients.size() < harness.scheduler.counters().ended + 30) {
        harness.Add(RandomRequest(random));
      }
      const Client& client = harness.clients[oldest];
      const size_t tokens = client.tokens.size();
      harness.Run(1);
      ++turns_since_progress;
      if (client.ending || client.tokens.size() > tokens) turns_since_progress = 0;
      if (client.ending) ++oldest;
      ASSERT_LT(turns_since_progress, max_turns);
    }
    EXPECT_GT(oldest, 30);
    harness.Finish();
  }
}

}  // namespace
}  // namespace spillway
