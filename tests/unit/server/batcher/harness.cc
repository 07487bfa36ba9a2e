#include "tests/unit/server/batcher/harness.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <random>

namespace spillway {
namespace {

struct SoloRun {
  std::vector<SampleResult> prompt_scores;
  std::vector<SampleResult> tokens;
  EndReason reason = EndReason::kLength;
};

bool Holds(std::span<const int32_t> tokens, int32_t token) {
  return std::find(tokens.begin(), tokens.end(), token) != tokens.end();
}

SampleResult DrawAlone(const TokenRequest& request, std::span<const int32_t> history,
                       bool constrained) {
  const SamplingSettings& settings = request.sampling;
  const std::span<const int32_t> output = history.subspan(request.prompt.size());
  const int index = static_cast<int>(output.size());
  std::vector<TokenAdjustment> adjustments;
  for (int32_t token = 0; token < kFakeVocabulary; ++token) {
    float bias = settings.logit_bias.contains(token) ? settings.logit_bias.at(token) : 0;
    if (index < request.min_tokens && Holds(request.stop_tokens, token)) {
      bias = -std::numeric_limits<float>::infinity();
    }
    const auto count = static_cast<int32_t>(std::count(output.begin(), output.end(), token));
    adjustments.push_back({token, count, Holds(request.prompt, token), bias});
  }
  const std::array<uint32_t, 2> mask = {0, FakeMask(output)};
  return FakeDraw(history,
                  {.repetition_penalty = settings.repetition_penalty,
                   .presence_penalty = settings.presence_penalty,
                   .frequency_penalty = settings.frequency_penalty,
                   .uniform = UniformDraw(settings.seed, index),
                   .mask = constrained ? mask.data() : nullptr},
                  adjustments);
}

SoloRun RunAlone(const TokenRequest& request, int max_context, bool constrained) {
  SoloRun run;
  std::vector<int32_t> history = request.prompt;
  for (size_t i = 1; request.score_prompt && i < history.size(); ++i) {
    run.prompt_scores.push_back(FakeScore(std::span(history).first(i), history[i]));
    if (run.prompt_scores.back().finite == 0) return {.reason = EndReason::kNonFinite};
  }
  while (run.reason == EndReason::kLength && std::ssize(run.tokens) < request.max_tokens &&
         std::ssize(history) < max_context) {
    const SampleResult draw = DrawAlone(request, history, constrained);
    if (draw.finite == 0) return {run.prompt_scores, run.tokens, EndReason::kNonFinite};
    run.tokens.push_back(draw);
    history.push_back(draw.chosen.token);
    if (Holds(request.stop_tokens, draw.chosen.token)) run.reason = EndReason::kStopToken;
  }
  return run;
}

void ExpectPrefix(const std::vector<OutputToken>& got, const std::vector<SampleResult>& wanted,
                  int top_logprobs) {
  ASSERT_LE(got.size(), wanted.size());
  for (size_t i = 0; i < got.size(); ++i) {
    ASSERT_EQ(got[i].token, wanted[i].chosen.token) << "at " << i;
    ASSERT_EQ(got[i].logprob, top_logprobs < 0 ? 0 : wanted[i].chosen.logprob);
    ASSERT_EQ(std::ssize(got[i].top), std::max(top_logprobs, 0));
    for (int rank = 0; rank < top_logprobs; ++rank) {
      ASSERT_EQ(got[i].top[rank].logprob, wanted[i].top[rank].logprob);
    }
  }
}

}  // namespace

TokenRequest MakeRequest(int prompt_size, int max_tokens, uint64_t seed) {
  std::mt19937 random(seed + prompt_size);
  TokenRequest request{.sampling = {.seed = seed}, .max_tokens = max_tokens};
  for (int i = 0; i < prompt_size; ++i) request.prompt.push_back(random() % kPoisonToken);
  return request;
}

void Client::Read() {
  Delivery delivery = outbox->Take();
  if (delivery.started) {
    EXPECT_FALSE(std::exchange(started, true));
    cached_tokens = delivery.cached_tokens;
  }
  if (!delivery.prompt_scores.empty()) {
    EXPECT_TRUE(started && prompt_scores.empty() && tokens.empty() && !ending);
    prompt_scores = std::move(delivery.prompt_scores);
  }
  for (OutputToken& token : delivery.tokens) {
    EXPECT_TRUE(started && !ending);
    tokens.push_back(std::move(token));
  }
  if (delivery.ending) {
    EXPECT_FALSE(std::exchange(ending, delivery.ending).has_value());
  }
}

std::optional<EndReason> Client::reason() const {
  return ending ? std::optional(ending->reason) : std::nullopt;
}

void Client::ExpectSameAsAlone(int max_context) const {
  ASSERT_TRUE(ending.has_value());
  const SoloRun alone = RunAlone(request, max_context, grammar.has_value());
  const int top_logprobs = std::max(request.top_logprobs, request.score_prompt ? 0 : -1);
  ExpectPrefix(prompt_scores, alone.prompt_scores, top_logprobs);
  ExpectPrefix(tokens, alone.tokens, top_logprobs);
  const bool succeeded = reason() == EndReason::kStopToken || reason() == EndReason::kLength;
  EXPECT_EQ(ending->status.ok(), succeeded);
  if (succeeded || reason() == EndReason::kNonFinite) {
    EXPECT_EQ(reason(), alone.reason);
    EXPECT_EQ(prompt_scores.size(), alone.prompt_scores.size());
    EXPECT_EQ(tokens.size(), alone.tokens.size());
  }
}

Client& Harness::Add(const TokenRequest& request, bool constrained) {
  EXPECT_TRUE(CheckTokenRequest(request, engine.limits()).ok());
  const auto outbox = std::make_shared<Outbox>(nullptr, kOutboxCapacity);
  Client& client = clients.emplace_back(Client{request, outbox});
  const auto constraint = constrained ? client.grammar.emplace().constraint : nullptr;
  scheduler.Add(std::make_unique<Sequence>(request, outbox, engine.limits(), constraint));
  return client;
}

void Harness::Run(int turns) {
  for (int turn = 0; turn < turns; ++turn) {
    sleep = scheduler.Advance().value();
    now += kTurn;
    for (Client& client : clients) {
      if (client.reading && !client.ending) client.Read();
      if (client.grammar && client.grammar->answering) client.grammar->Answer();
    }
  }
}

void Harness::Finish() {
  constexpr int kTurnLimit = 100'000;
  for (int turn = 0; scheduler.counters().ended < clients.size(); ++turn) {
    ASSERT_LT(turn, kTurnLimit) << "the scheduler hangs";
    Run(1);
  }
  Run(3);
  uint64_t generated = 0;
  for (Client& client : clients) {
    client.Read();
    client.ExpectSameAsAlone(engine.limits().max_context);
    EXPECT_TRUE(!client.grammar || client.grammar->heard.use_count() == 1)
        << "the constraint is open";
    generated += client.tokens.size();
  }
  EXPECT_EQ(scheduler.counters().generated_tokens, generated);
  EXPECT_EQ(scheduler.counters().ended, clients.size());
  EXPECT_EQ(scheduler.counters().running, 0);
  EXPECT_EQ(engine.cached(), 0);
  EXPECT_EQ(engine.in_flight(), 0);
}

}  // namespace spillway
