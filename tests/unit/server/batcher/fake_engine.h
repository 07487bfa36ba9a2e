#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "engine/runtime/engine.h"
#include "tests/unit/server/batcher/fake_prefix_cache.h"

namespace spillway {

inline constexpr int kFakeVocabulary = 24;
// Logits are not finite from this prompt token on. It is never drawn.
inline constexpr int32_t kPoisonToken = kFakeVocabulary - 1;

// A model whose logits are a hash of the whole history, so that any wrongly fed token shows.
// `adjustments` must count everything generated.
SampleResult FakeDraw(std::span<const int32_t> history, const SampleRow& row,
                      std::span<const TokenAdjustment> adjustments);
SampleResult FakeScore(std::span<const int32_t> history, int32_t next);

// Runs that model, and fails the test on any breach of Engine's contract. Memory is counted in
// tokens: those cached, and one of scratch for each that a step takes beyond min_step_tokens.
// A split step holds both from its first part on. The model runs as late as it can, in Collect.
// With states, a slot in use also holds state_tokens, and snapshots cost nothing.
class FakeEngine : public Engine {
 public:
  static constexpr EngineLimits kLimits = {.vocab_size = kFakeVocabulary,
                                           .max_sequences = 8,
                                           .max_context = 200,
                                           .min_step_tokens = 4,
                                           .max_step_tokens = 32,
                                           .max_mixed_step_tokens = 16,
                                           .max_steps_in_flight = 2};

  // A `page_tokens` of 0 means no prefix cache, and a `state_tokens` of 0 no recurrent layers.
  static constexpr EngineLimits LimitsWith(int page_tokens, int state_tokens = 0) {
    EngineLimits limits = kLimits;
    limits.prefix_page_tokens = page_tokens;
    limits.state_tokens = state_tokens;
    return limits;
  }

  explicit FakeEngine(const EngineLimits& limits = kLimits);

  [[nodiscard]] const EngineLimits& limits() const override { return limits_; }
  [[nodiscard]] MemoryUsage memory() const override { return {.budget = 1234}; }
  [[nodiscard]] ExpertStats expert_stats() const override { return {.hits = 56}; }
  [[nodiscard]] std::string DescribeExperts() const override { return ""; }
  [[nodiscard]] int64_t spare_tokens() const override { return capacity - cached() + optimism; }
  bool Submit(const StepPlan& plan) override;
  absl::StatusOr<StepResult> Collect() override;
  [[nodiscard]] std::span<uint32_t> mask(int slot) override { return masks_.at(slot); }
  [[nodiscard]] PrefixCache* prefix_cache() override {
    return limits_.prefix_page_tokens > 0 ? &prefixes_ : nullptr;
  }
  void Release(int slot) override;
  void Trim() override;

  [[nodiscard]] int cached() const;
  [[nodiscard]] int tokens_run() const;
  [[nodiscard]] int in_flight() const { return static_cast<int>(flights_.size()); }
  [[nodiscard]] bool has_split_step() const { return !split_.empty(); }
  [[nodiscard]] FakePrefixCache& prefixes() { return prefixes_; }

  int capacity = 1 << 20;
  int optimism = 0;                          // by how much spare_tokens() is wrong
  std::function<bool()> refuses;             // makes Submit find no room
  std::function<absl::Status()> on_collect;  // an error loses the device

  struct Step {
    int sequences = 0;
    int tokens = 0;
    int adjustments = 0;
    bool overlapped = false;
    int first_layer = 0;
    bool part = false;
  };
  std::vector<Step> steps;
  int refusals = 0;
  int trims = 0;
  int abandoned = 0;  // split steps

 private:
  using Work = std::function<void(StepResult&)>;

  // One sequence's inputs, which every part of a split step has to repeat.
  struct Inputs {
    bool operator==(const Inputs&) const = default;
    int slot = 0;
    int first_position = 0;
    std::vector<int32_t> tokens;
    std::vector<int32_t> scored_tokens;
    bool samples = false;
  };

  static std::vector<Inputs> InputsOf(const StepPlan& plan);
  void CheckLayers(const StepPlan& plan, bool part) const;
  [[nodiscard]] bool HasRoom(const Step& step, const StepPlan& plan) const;
  [[nodiscard]] bool HoldsState(int slot) const {
    return slots_[slot].length > 0 || InSplitStep(slot);
  }
  [[nodiscard]] bool InSplitStep(int slot) const;
  [[nodiscard]] int split_tokens() const;
  Work Accept(const SequenceStep& step);
  static SequenceResult Run(const Inputs& inputs, const SampleRow& sampling,
                            std::vector<TokenAdjustment> adjustments, FakeSlot::History& history);

  const EngineLimits limits_;
  std::vector<FakeSlot> slots_;
  std::vector<std::array<uint32_t, MaskWords(kFakeVocabulary)>> masks_;
  FakePrefixCache prefixes_;
  std::deque<std::vector<Work>> flights_;
  std::vector<Inputs> split_;
  int next_layer_ = 0;
};

}  // namespace spillway
