#include <gtest/gtest.h>
#include <unistd.h>

#include <deque>
#include <numeric>
#include <random>

#include "base/sizes.h"
#include "engine/runtime/load_engine.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/reference/reference_device.h"
#include "tests/unit/engine/runtime/toy_model.h"
#include "tests/unit/support/required_gpu.h"

namespace spillway {
namespace {

class EngineTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    const std::string& name = GetParam();
    absl::StatusOr<std::unique_ptr<Device>> opened =
        name == "reference" ? OpenReferenceDevice()
        : name == "cpu"     ? OpenCpuDevice({.threads = 2})
                            : OpenCudaDevice({.tier = name.substr(std::size("cuda"))});
    if (absl::IsNotFound(opened.status()) || absl::IsFailedPrecondition(opened.status())) {
      FailIfRequiredGpuIsMissing();
      GTEST_SKIP() << opened.status();
    }
    ASSERT_TRUE(opened.ok()) << opened.status();
    device_ = *std::move(opened);
  }

  absl::StatusOr<std::unique_ptr<Engine>> Load(const ToyModel& model, size_t budget,
                                               ExpertOptions experts = {}) {
    experts.file_folder = folder_;
    experts.threads = 2;
    return LoadEngine(
        model, *device_,
        {.memory_budget = budget, .max_sequences = 8, .loader_threads = 2, .experts = experts});
  }

  void TearDown() override { std::filesystem::remove_all(folder_); }

  // The reference rounds only the cache. The others get the bound set for served checkpoints.
  static double Tolerance() { return GetParam() == "reference" ? 0.005 : 0.2; }

  std::unique_ptr<Device> device_;
  std::filesystem::path folder_ = testing::TempDir() + "engine-test-" + std::to_string(getpid());
};

// Feeds sequences in random chunks, two steps in flight, scoring each prompt and then drawing.
class RandomDriver {
 public:
  RandomDriver(Engine& engine, const ToyModel& model, double tolerance)
      : engine_(engine), model_(model), tolerance_(tolerance), sequences_(5) {}

  void Run(int sequence_count) {
    for (Sequence& sequence : sequences_) sequence = NewSequence();
    while (finished_ < sequence_count) {
      Submit();
      const bool drain = Below(4) == 0;
      while (std::ssize(in_flight_) > (drain ? 0 : depth_ - 1)) Collect();
      if (drain) engine_.Trim();
    }
    while (!in_flight_.empty()) Collect();
  }

 private:
  struct Sequence {
    std::vector<int32_t> tokens;
    std::vector<float> logprobs;  // of tokens[1..]
    int prompt = 0;
    int fed = 0;
    int wanted = 0;
  };

  int Below(int limit) { return static_cast<int>(random_() % limit); }

  Sequence NewSequence() {
    Sequence sequence = {.prompt = 1 + Below(50)};
    sequence.wanted = sequence.prompt + Below(20);
    for (int i = 0; i < sequence.prompt; ++i)
      sequence.tokens.push_back(Below(model_.spec().vocab_size));
    return sequence;
  }

  void Submit() {
    StepPlan plan;
    std::vector<int>& slots = in_flight_.emplace_back();
    for (int slot = 0; slot < std::ssize(sequences_); ++slot) {
      Sequence& sequence = sequences_[slot];
      if (sequence.fed == sequence.wanted || Below(5) == 0) continue;
      const int rows = std::clamp(sequence.prompt - sequence.fed, 1, 1 + Below(24));
      const std::span<const int32_t> known(sequence.tokens);
      SequenceStep step = {.slot = slot, .first_position = sequence.fed};
      step.tokens = sequence.fed < std::ssize(known) ? known.subspan(sequence.fed, rows)
                                                     : std::span(&kTokenInFlight, 1);
      if (sequence.fed < sequence.prompt) {
        step.scored_tokens =
            known.subspan(sequence.fed + 1, std::min(rows, sequence.prompt - sequence.fed - 1));
      }
      sequence.fed += rows;
      step.samples = sequence.fed >= sequence.prompt;
      step.sampling = {.top_logprobs = 0, .uniform = static_cast<float>(Below(1000)) / 1000};
      plan.sequences.push_back(step);
      slots.push_back(slot);
    }
    if (plan.sequences.empty()) {
      in_flight_.pop_back();
    } else {
      SPILLWAY_CHECK(engine_.Submit(plan));
    }
  }

  void Collect() {
    const StepResult result = engine_.Collect().value();
    for (size_t i = 0; i < result.sequences.size(); ++i) {
      const int slot = in_flight_.front()[i];
      Sequence& sequence = sequences_[slot];
      for (const SampleResult& token : result.sequences[i].tokens) {
        sequence.logprobs.push_back(token.chosen.logprob);
        if (std::ssize(sequence.logprobs) >= sequence.prompt)
          sequence.tokens.push_back(token.chosen.token);
      }
      if (std::ssize(sequence.logprobs) < sequence.wanted) continue;
      Check(sequence);
      engine_.Release(slot);
      sequence = NewSequence();
      ++finished_;
    }
    in_flight_.pop_front();
  }

  void Check(const Sequence& sequence) const {
    const auto expected = model_.Logprobs(sequence.tokens);
    for (size_t p = 0; p < sequence.logprobs.size(); ++p) {
      ASSERT_NEAR(sequence.logprobs[p], expected[p][sequence.tokens[p + 1]], tolerance_)
          << "position " << p << " of a prompt of " << sequence.prompt;
    }
  }

  Engine& engine_;
  const ToyModel& model_;
  double tolerance_;
  std::vector<Sequence> sequences_;
  std::deque<std::vector<int>> in_flight_;
  // A synchronous device can take two steps as well, unless it offloads experts.
  int depth_ = engine_.limits().layers_per_part > 0 ? 1 : 2;
  int finished_ = 0;
  std::mt19937 random_{3};
};

bool Feed(Engine& engine, int slot, int first_position, int count) {
  const std::vector<int32_t> tokens(count, 1);
  const SequenceStep step = {
      .slot = slot, .first_position = first_position, .tokens = tokens, .scored_tokens = tokens};
  return engine.Submit({{step}}) && engine.Collect().ok();
}

TEST_P(EngineTest, AnyBatchingAgreesWithThePlainDecoder) {
  for (const ToyOptions& options : std::vector<ToyOptions>{
           {"dense", ToyEncoding::kDense},
           {"plain order, window", ToyEncoding::kPlainOrder, false, 9},
           {"shared orders", ToyEncoding::kSharedOrders},
           {"separate orders", ToyEncoding::kSeparateOrders},
           {"groups across outputs", ToyEncoding::kOutputGroups},
           {"blocks", ToyEncoding::kBlocks},
           {"like GPT-2", ToyEncoding::kSharedOrders, true},
           {"activations above float16", ToyEncoding::kSharedOrders, false, 0, 1e5F}}) {
    SCOPED_TRACE(options.name);
    const ToyModel model(options);
    const auto engine = Load(model, 64 * kMiB);
    ASSERT_TRUE(engine.ok()) << engine.status();
    RandomDriver(**engine, model, Tolerance()).Run(10);
  }
}

TEST_P(EngineTest, ExpertsAgreeWithThePlainDecoderWhereverTheyAreKept) {
  const ToyModel model({.name = "experts", .experts = 6});
  const size_t record = Load(model, 64 * kMiB).value()->memory().experts / 12;
  for (const auto& [name, options] : std::vector<std::pair<std::string, ExpertOptions>>{
           {"resident", {}},
           {"no slots", {.cache_bytes = 0}},
           {"one slot", {.cache_bytes = record, .misses = MissPath::kGpu}},
           {"both paths, unpinned", {.cache_bytes = 7 * record, .pinned_bytes = 0}},
           {"on the CPU, from disk",
            {.cache_bytes = 4 * record, .host_bytes = 4 * record, .misses = MissPath::kCpu}}}) {
    SCOPED_TRACE(name);
    const auto engine = Load(model, 64 * kMiB, options);
    ASSERT_TRUE(engine.ok()) << engine.status();
    // Records keep their scales in 16 bits, so even the reference rounds here.
    RandomDriver(**engine, model, std::max(Tolerance(), 0.05)).Run(4);
    const ExpertStats stats = (*engine)->expert_stats();
    EXPECT_EQ(stats.fetched_misses + stats.host_misses > 0, options.cache_bytes.has_value());
    EXPECT_LE((*engine)->memory().experts, options.cache_bytes.value_or(12 * record));
  }
}

TEST_P(EngineTest, BlockExpertsOfTwoSizesAgreeWithThePlainDecoder) {
  const ToyModel model({.name = "blocks", .encoding = ToyEncoding::kBlocks, .experts = 6});
  const size_t half = Load(model, 64 * kMiB).value()->memory().experts / 2;
  for (const ExpertOptions& options :
       {ExpertOptions{}, {.cache_bytes = half}, {.cache_bytes = half, .host_bytes = half}}) {
    const auto engine = Load(model, 64 * kMiB, options);
    ASSERT_TRUE(engine.ok()) << engine.status();
    RandomDriver(**engine, model, std::max(Tolerance(), 0.05)).Run(3);
    // Slots of the larger size would leave some of the cache unused.
    EXPECT_EQ((*engine)->memory().experts, options.cache_bytes.value_or(2 * half));
  }
}

TEST_P(EngineTest, ASplitStepIsNotDisturbedByStepsBetweenItsParts) {
  const ToyModel model({.name = "experts", .experts = 6});
  const auto engine = Load(model, 64 * kMiB, {.cache_bytes = 128 * kKiB}).value();
  std::vector<int32_t> tokens(40);
  std::iota(tokens.begin(), tokens.end(), 0);
  StepPlan plan = {
      {{.slot = 1, .tokens = tokens, .scored_tokens = std::span(tokens).subspan(1)}}, 0, 1};
  ASSERT_TRUE(Feed(*engine, 0, 0, 50));
  ASSERT_TRUE(engine->Submit(plan) && engine->Collect().ok());
  engine->Release(0);
  engine->Trim();  // moves the split step's pages
  ASSERT_TRUE(Feed(*engine, 2, 0, 64));
  plan.first_layer = 1;
  plan.end_layer = 2;
  ASSERT_TRUE(engine->Submit(plan));
  const std::vector<SampleResult> scores = engine->Collect().value().sequences[0].tokens;
  const auto expected = model.Logprobs(tokens);
  ASSERT_EQ(scores.size(), tokens.size() - 1);
  for (size_t p = 0; p < scores.size(); ++p) {
    EXPECT_NEAR(scores[p].chosen.logprob, expected[p][tokens[p + 1]], std::max(Tolerance(), 0.05));
  }
}

TEST_P(EngineTest, BuffersStartEmptyAndReturnToEmpty) {
  const ToyModel model({});
  const auto engine = Load(model, 64 * kMiB).value();
  EXPECT_EQ(engine->memory().kv + engine->memory().scratch, 0U);
  const int64_t spare = engine->spare_tokens();
  ASSERT_TRUE(Feed(*engine, 2, 0, 64));
  EXPECT_GT(engine->memory().kv, 0U);
  EXPECT_GT(engine->memory().scratch, 0U);
  EXPECT_EQ(engine->spare_tokens(), spare - 64);
  engine->Release(2);
  engine->Trim();
  EXPECT_EQ(engine->memory().kv + engine->memory().scratch, 0U);
  EXPECT_EQ(engine->spare_tokens(), spare);
}

TEST_P(EngineTest, AMatchedPrefixGivesTheSameScoresAfterItsPagesHaveMoved) {
  const ToyModel model({});
  const auto engine = Load(model, 64 * kMiB).value();
  std::vector<int32_t> tokens(45);
  std::iota(tokens.begin(), tokens.end(), 0);
  const std::span<const int32_t> all = tokens;
  const int64_t spare = engine->spare_tokens();
  ASSERT_TRUE(Feed(*engine, 0, 0, 50));
  ASSERT_TRUE(engine->Submit({{{.slot = 1, .tokens = all.first(40)}}}) && engine->Collect().ok());
  engine->prefix_cache()->InsertPrefix(1, all.first(40));
  engine->Release(0);
  engine->Release(1);
  engine->Trim();
  EXPECT_EQ(engine->memory().kv, 0U);
  EXPECT_GT(engine->memory().prefix, 0U);
  EXPECT_EQ(engine->spare_tokens(), spare);

  ASSERT_EQ(engine->prefix_cache()->MatchPrefix(2, all, ""), 32);
  ASSERT_TRUE(engine->Submit({{{.slot = 2,
                                .first_position = 32,
                                .tokens = all.subspan(32),
                                .scored_tokens = all.subspan(33)}}}));
  const std::vector<SampleResult> scores = engine->Collect().value().sequences[0].tokens;
  const auto expected = model.Logprobs(tokens);
  ASSERT_EQ(scores.size(), 12U);
  for (size_t p = 32; p < 44; ++p) {
    EXPECT_NEAR(scores[p - 32].chosen.logprob, expected[p][tokens[p + 1]], Tolerance());
  }
}

TEST_P(EngineTest, TheSmallestBudgetHoldsItsLongestSequenceAndNoMore) {
  const ToyModel model({});
  size_t budget = 0;
  absl::StatusOr<std::unique_ptr<Engine>> loaded;
  do {
    budget += device_->info().granule;
    loaded = Load(model, budget);
  } while (absl::IsResourceExhausted(loaded.status()));
  ASSERT_TRUE(loaded.ok()) << loaded.status();
  Engine& engine = **loaded;
  const EngineLimits limits = engine.limits();
  ASSERT_LT(limits.max_context, model.spec().max_context);
  ASSERT_TRUE(Feed(engine, 1, 0, limits.min_step_tokens));
  engine.prefix_cache()->InsertPrefix(1, std::vector<int32_t>(limits.min_step_tokens, 1));
  engine.Release(1);
  for (int position = 0; position < limits.max_context; position += limits.min_step_tokens) {
    ASSERT_TRUE(Feed(engine, 0, position, limits.min_step_tokens)) << position;
  }
  EXPECT_FALSE(Feed(engine, 1, 0, limits.max_context));
  const MemoryUsage usage = engine.memory();
  EXPECT_LE(usage.weights + usage.kv + usage.scratch, budget);
  engine.Release(0);
  EXPECT_TRUE(Feed(engine, 1, 0, limits.min_step_tokens));
}

TEST_P(EngineTest, TheBudgetQuotedInTheErrorIsEnough) {
  const ToyModel model({});
  const std::string message = MessageOf(Load(model, kKiB).status());
  const std::string lead = "the model needs ";
  ASSERT_TRUE(message.starts_with(lead)) << message;
  size_t digits = 0;
  const double amount = std::stod(message.substr(lead.size()), &digits);
  const size_t unit = message[lead.size() + digits] == 'K' ? kKiB : kMiB;
  EXPECT_TRUE(Load(model, static_cast<size_t>(amount * static_cast<double>(unit))).ok()) << message;
}

INSTANTIATE_TEST_SUITE_P(Devices, EngineTest,
                         testing::Values("reference", "cpu", "cuda_sm90", "cuda_sm80", "cuda_sm75",
                                         "cuda_portable"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace spillway
