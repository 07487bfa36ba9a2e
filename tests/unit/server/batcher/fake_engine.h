#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "engine/runtime/engine.h"
#include "tests/unit/server/batcher/fake_prefixes.h"

namespace spillway {

inline constexpr int kFakeVocabulary = 24;
// Logits are not finite from this prompt token on. It is never drawn.
inline constexpr int32_t kPoisonToken = kFakeVocabulary - 1;

// A model whose logits are a hash of the whole history, so any token fed wrongly shows.
// `adjustments` must count everything generated.
SampleResult FakeDraw(std::span<const int32_t> history, const SampleRow& row,
                      std::span<const TokenAdjustment> adjustments);
SampleResult FakeScore(std::span<const int32_t> history, int32_t next);

// Runs that model, and fails the test on any breach of Engine's contract. Memory is counted in
// tokens: those cached, and one of scratch for each that a step takes beyond min_step_tokens.
// A step in parts holds both from its first part on. The model runs as late as it can, in Collect.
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

  explicit FakeEngine(const EngineLimits& limits = kLimits)
      : limits_(limits),
        slots_(limits.max_sequences),
        masks_(limits.max_sequences),
        prefixes_(limits.prefix_page_tokens) {}

  [[nodiscard]] const EngineLimits& limits() const override { return limits_; }
  [[nodiscard]] MemoryUsage memory() const override { return {.budget = 1234}; }
  [[nodiscard]] ExpertStats expert_stats() const override { return {.hits = 56}; }
  [[nodiscard]] std::string DescribeExperts() const override { return ""; }
  [[nodiscard]] int64_t spare_tokens() const override { return capacity - cached() + optimism; }
  bool Submit(const StepPlan& plan) override;
  absl::StatusOr<StepResult> Collect() override;
  [[nodiscard]] std::span<uint32_t> mask(int slot) override { return masks_.at(slot); }
  void Remember(int slot, std::span<const int32_t> tokens) override;
  [[nodiscard]] int Recall(int slot, std::span<const int32_t> tokens,
                           std::string_view scope) override;
  [[nodiscard]] int SharedTokens(std::span<const int32_t> tokens,
                                 std::string_view /*scope*/) const override {
    return prefixes_.Match(Resumable(tokens), /*held_only=*/true);
  }
  void KeepState(int slot, std::span<const int32_t> tokens) override;
  void LeaveState(int slot, std::span<const int32_t> tokens) override;
  [[nodiscard]] int KnownTokens(std::span<const int32_t> tokens,
                                std::string_view /*scope*/) const override {
    return prefixes_.Match(tokens, /*held_only=*/false);
  }
  void Release(int slot) override;
  void Trim() override;

  [[nodiscard]] int cached() const;
  [[nodiscard]] int in_flight() const { return static_cast<int>(flights_.size()); }

  [[nodiscard]] bool in_parts() const { return !parted_.empty(); }
  [[nodiscard]] size_t snapshots() const { return snapshots_.size(); }

  int capacity = 1 << 20;
  int optimism = 0;                          // by how much spare_tokens() is wrong
  std::function<bool()> refuses;             // makes Submit find no room
  std::function<absl::Status()> on_collect;  // an error loses the device
  std::function<bool()> forgets;             // makes Recall find only what other slots hold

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
  int abandoned = 0;  // steps in parts

 private:
  // What the steps that have run left behind.
  struct History {
    std::vector<int32_t> tokens;
    std::optional<int32_t> drawn;  // by the latest
  };

  // What the steps that were submitted will leave.
  struct Slot {
    std::shared_ptr<History> history = std::make_shared<History>();
    int length = 0;
    std::vector<int32_t> shared;  // its first tokens, which are in the prefix cache
    size_t latest_step = 0;
    bool masked = false;
    bool spoiled = false;  // its state took some layers of a step that was then abandoned
  };

  using Work = std::function<void(StepResult&)>;

  // What every part of a step has to repeat.
  struct Share {
    bool operator==(const Share&) const = default;
    int slot = 0;
    int first_position = 0;
    std::vector<int32_t> tokens;
    std::vector<int32_t> scored_tokens;
    bool samples = false;
  };

  static std::vector<Share> SharesOf(const StepPlan& plan);
  void CheckLayers(const StepPlan& plan, bool part) const;
  [[nodiscard]] bool HasRoom(const Step& step, const StepPlan& plan) const;
  [[nodiscard]] bool HoldsState(int slot) const {
    return slots_[slot].length > 0 || IsInParts(slot);
  }
  void AbandonParts();
  // The start of `tokens` that Recall could use.
  [[nodiscard]] std::span<const int32_t> Resumable(std::span<const int32_t> tokens) const;
  void TakeSnapshot(int slot, std::span<const int32_t> tokens);
  // Once the steps in flight have run.
  void ExpectHistory(const Slot& slot, std::span<const int32_t> start);
  [[nodiscard]] bool IsInParts(int slot) const;
  [[nodiscard]] int parted_tokens() const;
  Work Accept(const SequenceStep& step);
  static SequenceResult Run(const Share& share, const SampleRow& sampling,
                            std::vector<TokenAdjustment> adjustments, History& history);

  const EngineLimits limits_;
  std::vector<Slot> slots_;
  std::vector<std::array<uint32_t, MaskWords(kFakeVocabulary)>> masks_;
  FakePrefixes prefixes_;
  std::set<std::vector<int32_t>> snapshots_;
  std::deque<std::vector<Work>> flights_;
  std::vector<Share> parted_;
  int next_layer_ = 0;
};

}  // namespace spillway
