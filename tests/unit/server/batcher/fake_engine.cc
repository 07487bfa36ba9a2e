#include "tests/unit/server/batcher/fake_engine.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <limits>
#include <set>

namespace spillway {
namespace {

uint64_t HashIn(uint64_t hash, uint64_t value) {
  hash = (hash ^ (value + 1)) * 0x9e3779b97f4a7c15;
  return hash ^ (hash >> 29);
}

uint64_t HashOf(std::span<const int32_t> history) {
  uint64_t hash = 1;
  for (const int32_t token : history) hash = HashIn(hash, token);
  return hash;
}

float FakeLogit(uint64_t hash, int32_t token) {
  return -static_cast<float>(HashIn(HashIn(hash, token), 0) % 4096) / 1024;
}

}  // namespace

SampleResult FakeScore(std::span<const int32_t> history, int32_t next) {
  const uint64_t hash = HashOf(history);
  SampleResult result{.chosen = {next, FakeLogit(hash, next)},
                      .finite = std::count(history.begin(), history.end(), kPoisonToken) == 0};
  for (int token = 0; token < kMaxTopLogprobs; ++token) {
    result.top[token] = {token, FakeLogit(hash, token)};
  }
  return result;
}

SampleResult FakeDraw(std::span<const int32_t> history, const SampleRow& row,
                      std::span<const TokenAdjustment> adjustments) {
  const uint64_t hash = HashIn(HashOf(history), static_cast<uint64_t>(row.uniform * (1 << 24)));
  std::array<float, kFakeVocabulary> logits{};
  for (int token = 0; token < kFakeVocabulary; ++token) logits[token] = FakeLogit(hash, token);
  for (const TokenAdjustment& entry : adjustments) {
    float& logit = logits.at(entry.token);
    if (entry.in_prompt != 0 || entry.times_generated > 0) logit *= row.repetition_penalty;
    if (entry.times_generated > 0) logit -= row.presence_penalty;
    logit += entry.bias - row.frequency_penalty * static_cast<float>(entry.times_generated);
  }
  for (int token = 0; row.mask != nullptr && token < kFakeVocabulary; ++token) {
    if ((row.mask[1] >> token & 1) == 0) logits[token] = -std::numeric_limits<float>::infinity();
  }
  const auto best = std::max_element(logits.begin(), logits.begin() + kPoisonToken);
  return FakeScore(history, static_cast<int32_t>(best - logits.begin()));
}

FakeEngine::FakeEngine(const EngineLimits& limits)
    : limits_(limits),
      slots_(limits.max_sequences),
      masks_(limits.max_sequences),
      prefixes_(limits, slots_, [this](const std::function<void()>& check) {
        flights_.empty() ? check() : flights_.back().push_back([check](StepResult&) { check(); });
      }) {}

bool FakeEngine::Submit(const StepPlan& plan) {
  EXPECT_LT(in_flight(), limits_.max_steps_in_flight);
  EXPECT_FALSE(plan.sequences.empty());
  Step summary{.sequences = static_cast<int>(plan.sequences.size()), .overlapped = in_flight() > 0};
  std::set<int> slots;
  for (const SequenceStep& step : plan.sequences) {
    EXPECT_TRUE(slots.insert(step.slot).second);
    summary.tokens += static_cast<int>(step.tokens.size());
    summary.adjustments += static_cast<int>(step.adjustments.size());
  }
  EXPECT_LE(summary.tokens, limits_.max_step_tokens + summary.sequences - 1);
  const bool last = plan.end_layer == 0 || plan.end_layer == limits_.layers;
  summary.first_layer = plan.first_layer;
  summary.part = plan.first_layer > 0 || !last;
  CheckLayers(plan, summary.part);

  if (!HasRoom(summary, plan) || (refuses && refuses())) {
    ++refusals;
    return false;
  }
  steps.push_back(summary);
  std::vector<Work>& flight = flights_.emplace_back();
  if (summary.part) {
    if (plan.first_layer == 0 && has_split_step()) ++abandoned;
    for (const SequenceStep& step : plan.sequences) {
      bool& partial = slots_.at(step.slot).partial_state;
      EXPECT_FALSE(partial && plan.first_layer == 0);
      partial = limits_.has_states() && !last;
    }
    split_ = last ? std::vector<Inputs>() : InputsOf(plan);
    next_layer_ = plan.end_layer;
  }
  if (!last) return true;
  for (const SequenceStep& step : plan.sequences) flight.push_back(Accept(step));
  return true;
}

std::vector<FakeEngine::Inputs> FakeEngine::InputsOf(const StepPlan& plan) {
  std::vector<Inputs> all;
  all.reserve(plan.sequences.size());
  for (const SequenceStep& step : plan.sequences) {
    all.push_back({step.slot,
                   step.first_position,
                   {step.tokens.begin(), step.tokens.end()},
                   {step.scored_tokens.begin(), step.scored_tokens.end()},
                   step.samples});
  }
  return all;
}

void FakeEngine::CheckLayers(const StepPlan& plan, bool part) const {
  for (const SequenceStep& step : plan.sequences) {
    EXPECT_TRUE(part ? step.tokens.front() != kTokenInFlight : !InSplitStep(step.slot));
  }
  if (!part) return;
  EXPECT_EQ(plan.end_layer, std::min(plan.first_layer + limits_.layers_per_part, limits_.layers));
  if (plan.first_layer == 0) return;
  EXPECT_EQ(plan.first_layer, next_layer_);
  EXPECT_TRUE(InputsOf(plan) == split_);
}

// A part continues or replaces the split step, so only a whole step needs room beside it.
bool FakeEngine::HasRoom(const Step& step, const StepPlan& plan) const {
  const auto scratch = [this](int tokens) { return std::max(0, tokens - limits_.min_step_tokens); };
  const int beside = step.part ? -split_tokens() : scratch(split_tokens());
  const int64_t states = std::ranges::count_if(
      plan.sequences, [this](const SequenceStep& member) { return !HoldsState(member.slot); });
  return cached() + beside + step.tokens + scratch(step.tokens) + states * limits_.state_tokens <=
         capacity;
}

bool FakeEngine::InSplitStep(int slot) const {
  return std::ranges::any_of(split_, [slot](const Inputs& inputs) { return inputs.slot == slot; });
}

int FakeEngine::split_tokens() const {
  size_t tokens = 0;
  for (const Inputs& inputs : split_) tokens += inputs.tokens.size();
  return static_cast<int>(tokens);
}

void FakeEngine::Release(int slot) {
  if (InSplitStep(slot)) {
    split_.clear();
    ++abandoned;
  }
  prefixes_.Release(slot);
  slots_.at(slot) = {};
}

FakeEngine::Work FakeEngine::Accept(const SequenceStep& step) {
  FakeSlot& slot = slots_.at(step.slot);
  EXPECT_LE(step.first_position, slot.length);
  EXPECT_GE(step.first_position, slot.masked ? std::ssize(slot.shared) : slot.length);
  EXPECT_FALSE(slot.partial_state);
  EXPECT_FALSE(step.tokens.empty());
  EXPECT_LE(step.scored_tokens.size(), step.tokens.size());
  EXPECT_TRUE(step.scored_tokens.empty() || slot.shared.empty());
  if (step.tokens.front() == kTokenInFlight) {
    EXPECT_EQ(step.tokens.size(), 1);
    EXPECT_EQ(slot.latest_step + 1, steps.size());
  }
  slot.length = step.first_position + static_cast<int>(step.tokens.size());
  EXPECT_LT(slot.length, limits_.max_context);
  slot.latest_step = steps.size();
  slot.masked = step.sampling.mask != nullptr && !limits_.has_states();
  return [inputs = InputsOf({{step}}).front(), sampling = step.sampling, history = slot.history,
          adjustments =
              std::vector(step.adjustments.begin(), step.adjustments.end())](StepResult& result) {
    result.sequences.push_back(Run(inputs, sampling, adjustments, *history));
  };
}

SequenceResult FakeEngine::Run(const Inputs& inputs, const SampleRow& sampling,
                               std::vector<TokenAdjustment> adjustments,
                               FakeSlot::History& history) {
  std::set<int32_t> adjusted;
  for (const TokenAdjustment& entry : adjustments) EXPECT_TRUE(adjusted.insert(entry.token).second);

  SequenceResult result;
  history.tokens.resize(inputs.first_position);
  for (size_t i = 0; i < inputs.tokens.size(); ++i) {
    int32_t token = inputs.tokens[i];
    if (token == kTokenInFlight) {
      token = history.drawn.value();
      if (!adjusted.contains(token)) adjustments.push_back({.token = token});
      for (TokenAdjustment& entry : adjustments) entry.times_generated += entry.token == token;
    }
    history.tokens.push_back(token);
    if (i < inputs.scored_tokens.size()) {
      result.tokens.push_back(FakeScore(history.tokens, inputs.scored_tokens[i]));
    }
  }

  history.drawn.reset();
  if (inputs.samples) {
    result.tokens.push_back(MaskIsLate(sampling) ? SampleResult{.finite = 1, .mask_was_late = 1}
                                                 : FakeDraw(history.tokens, sampling, adjustments));
    history.drawn = result.tokens.back().chosen.token;
  }
  return result;
}

absl::StatusOr<StepResult> FakeEngine::Collect() {
  SPILLWAY_CHECK(!flights_.empty());
  if (on_collect) SPILLWAY_RETURN_IF_ERROR(on_collect());
  StepResult result;
  for (const Work& work : flights_.front()) work(result);
  flights_.pop_front();
  return result;
}

void FakeEngine::Trim() {
  EXPECT_EQ(in_flight(), 0);
  EXPECT_FALSE(has_split_step());
  ++trims;
}

int FakeEngine::tokens_run() const {
  int tokens = 0;
  for (const Step& step : steps) tokens += step.tokens;
  return tokens;
}

int FakeEngine::cached() const {
  size_t tokens = 0;
  for (int slot = 0; slot < std::ssize(slots_); ++slot) {
    tokens += slots_[slot].length - slots_[slot].shared.size();
    if (HoldsState(slot)) tokens += limits_.state_tokens;
  }
  return static_cast<int>(tokens) + prefixes_.held_tokens() + split_tokens();
}

}  // namespace spillway
