#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "tests/unit/server/batcher/harness.h"

namespace spillway {
namespace {

class Dice {
 public:
  explicit Dice(int seed) : random_(seed) {}

  int Between(int least, int most) {
    return least + static_cast<int>(random_() % (most - least + 1));
  }
  bool OneIn(int chances) { return Between(1, chances) == 1; }

 private:
  std::mt19937 random_;
};

struct EngineKind {
  bool parts = false;   // it can run steps in parts
  bool states = false;  // its model has recurrent layers
};

EngineLimits RandomLimits(Dice& dice, EngineKind kind) {
  EngineLimits limits = FakeEngine::kLimits;
  limits.max_sequences = dice.Between(1, 12);
  limits.min_step_tokens = dice.Between(1, 8);
  limits.max_mixed_step_tokens = dice.Between(limits.min_step_tokens, limits.max_step_tokens);
  limits.max_steps_in_flight = dice.Between(1, 2);
  if (kind.states) limits.state_tokens = dice.Between(1, 40);
  if (kind.parts) {
    limits.max_mixed_step_tokens = dice.Between(limits.min_step_tokens, 12);
    limits.max_step_tokens = dice.Between(16, 200);
    limits.layers = dice.Between(2, 7);
    limits.layers_per_part = dice.Between(1, 3);
  }
  return limits;
}

// Powers of two keep the fake model's arithmetic exact in any order.
TokenRequest RandomRequest(Dice& dice) {
  // One throw to a statement, since compilers evaluate arguments in different orders.
  const int prompt_size = dice.Between(1, dice.OneIn(5) ? 199 : 20);
  const int max_tokens = dice.OneIn(8) ? 0 : dice.Between(1, 60);
  TokenRequest request = MakeRequest(prompt_size, max_tokens, dice.Between(0, 9999));
  request.score_prompt = dice.OneIn(3);
  request.top_logprobs = dice.Between(-1, 2);
  if (dice.OneIn(4)) request.sampling.repetition_penalty = 2;
  if (dice.OneIn(4)) request.sampling.presence_penalty = 0.5;
  if (dice.OneIn(4)) request.sampling.frequency_penalty = 0.25;
  if (dice.OneIn(3)) request.sampling.logit_bias[dice.Between(0, 3)] = 1;
  if (dice.OneIn(2)) request.stop_tokens = {dice.Between(0, 3), dice.Between(0, 3)};
  if (dice.OneIn(3)) request.min_tokens = dice.Between(1, 30);
  if (dice.OneIn(25)) request.prompt[request.prompt.size() / 2] = kPoisonToken;
  return request;
}

// Under every third seed, several clients and requests compete for their shares.
TokenRequest OfAnyParty(TokenRequest request, Dice& dice, int seed) {
  if (seed % 3 != 0) return request;
  request.owner.client = dice.Between(0, 2);
  request.owner.request = dice.Between(0, 2);
  return request;
}

// At the least, the longest sequence just fits.
void LimitCapacity(FakeEngine& engine, Dice& dice, int most) {
  engine.capacity = dice.Between(engine.limits().max_context, most) +
                    static_cast<int>(engine.limits().state_tokens);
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
    Dice dice(seed);
    Harness harness(RandomLimits(dice, GetParam()));
    LimitCapacity(harness.engine, dice, 400);
    harness.engine.optimism = dice.Between(-30, 300);
    harness.engine.refuses = [&] { return seed % 2 == 1 && dice.OneIn(6); };
    for (int turn = 0; turn < 300; ++turn) {
      if (turn == 0 || dice.OneIn(6)) harness.Add(OfAnyParty(RandomRequest(dice), dice, seed));
      Client& client = harness.clients[dice.Between(0, std::ssize(harness.clients) - 1)];
      if (dice.OneIn(40)) client.outbox->Cancel();
      client.reading = !dice.OneIn(4);
      harness.Run(1);
    }
    for (Client& client : harness.clients) client.reading = true;
    harness.Finish();
    for (const Client& client : harness.clients) {
      const bool cut_short =
          client.reason() > EndReason::kLength && client.reason() != EndReason::kNonFinite;
      EXPECT_TRUE(!cut_short || client.outbox->cancelled());
    }
    preemptions += harness.scheduler.counters().preemptions;
    abandoned += harness.engine.abandoned;
  }
  EXPECT_GT(preemptions, 300);
  EXPECT_EQ(abandoned > 100, GetParam().parts);
}

// Starts with some of what an earlier request sent and got.
TokenRequest RelatedRequest(Dice& dice, const Client& earlier) {
  TokenRequest request = RandomRequest(dice);
  std::vector<int32_t> prompt = earlier.request.prompt;
  for (const OutputToken& token : earlier.tokens) prompt.push_back(token.token);
  if (dice.OneIn(2)) prompt.resize(dice.Between(1, std::ssize(prompt)));
  if (dice.OneIn(2)) prompt.insert(prompt.end(), request.prompt.begin(), request.prompt.end());
  prompt.resize(std::min<size_t>(prompt.size(), 199));
  request.prompt = prompt;
  request.reuse = {.boundaries = {dice.Between(0, std::ssize(prompt)), dice.Between(0, 250)},
                   .output = !dice.OneIn(4)};
  return request;
}

TEST_P(Property, SharedPrefixesAndLateMasksChangeNoAnswer) {
  uint64_t cached_tokens = 0;
  uint64_t late_masks = 0;
  uint64_t preemptions = 0;
  for (int seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    EngineLimits limits = RandomLimits(dice, GetParam());
    limits.prefix_page_tokens = dice.Between(2, 8);
    Harness harness(limits);
    LimitCapacity(harness.engine, dice, 400);
    harness.engine.optimism = dice.Between(-30, 300);
    harness.engine.refuses = [&] { return seed % 2 == 1 && dice.OneIn(6); };
    harness.engine.prefixes().evicts = [&] { return dice.OneIn(4); };
    harness.Add(RandomRequest(dice));
    for (int turn = 0; turn < 300; ++turn) {
      Client& client = harness.clients[dice.Between(0, std::ssize(harness.clients) - 1)];
      for (int copies = dice.OneIn(12) ? dice.Between(1, 3) : 0; copies > 0; --copies) {
        const TokenRequest request = OfAnyParty(RelatedRequest(dice, client), dice, seed);
        harness.Add(request, /*constrained=*/dice.OneIn(2));
      }
      if (dice.OneIn(40)) client.outbox->Cancel();
      client.reading = !dice.OneIn(4);
      for (Client& other : harness.clients) {
        if (other.grammar) other.grammar->answering = !dice.OneIn(5);
      }
      harness.Run(1);
    }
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
  // To wait out those that passed it or were admitted beside it, and then to read its prompt.
  // Parts take half of the turns from those that it waits for.
  const int patience_turns = GetParam().parts ? 2 * 400 : 400;
  for (int seed = 0; seed < 20 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Dice dice(seed);
    Harness harness(RandomLimits(dice, GetParam()));
    LimitCapacity(harness.engine, dice, 300);
    harness.engine.refuses = [&] {
      return harness.engine.has_split_step() && seed % 2 == 1 && dice.OneIn(4);
    };
    size_t oldest = 0;
    int turns_since_progress = 0;
    for (int turn = 0; turn < 4 * patience_turns; ++turn) {
      if (harness.clients.size() < harness.scheduler.counters().ended + 30) {
        harness.Add(RandomRequest(dice));
      }
      const Client& client = harness.clients[oldest];
      const size_t tokens = client.tokens.size();
      harness.Run(1);
      ++turns_since_progress;
      if (client.ending || client.tokens.size() > tokens) turns_since_progress = 0;
      if (client.ending) ++oldest;
      ASSERT_LT(turns_since_progress, patience_turns);
    }
    EXPECT_GT(oldest, 30);
    harness.Finish();
  }
}

}  // namespace
}  // namespace spillway
