#include "engine/experts/cache/expert_cache.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include "tests/unit/engine/experts/cache_rig.h"

namespace spillway {
namespace {

class ExpertCacheTest : public testing::Test {
 protected:
  static constexpr int kLayers = 3;
  static constexpr int kExperts = 8;

  ExpertCacheTest() { settings_.options.file_folder = folder_.path(); }

  // Random steps, while KV grows and shrinks and the device refuses memory.
  void Walk(const ToyExperts& model) {
    const size_t slot_bytes = model.layout().max_record_bytes();
    Random random(settings_.seed);
    ToyRouter router(kLayers, kExperts, CacheRig::kTopK, random.Between(0, 2), random.Bits());
    CacheRig rig(model, settings_);
    const Budget& budget = rig.budget();
    for (int step = 0; step < 16 && !HasFailure(); ++step) {
      rig.device().set_refusal_percent(random.Below(3) * 10);
      if (step == 0 || random.Below(3) == 0) rig.ResizeKv(random.Below(budget.limit()));
      const size_t held = rig.cache().total_slot_bytes();
      ASSERT_LE(held, settings_.slots * slot_bytes);
      ASSERT_EQ(budget.held(Pool::kExperts), RoundUp(held, CacheRig::kExtent));
      ASSERT_EQ(rig.device().mapped_bytes(), budget.limit() - budget.spare());
      ASSERT_LE(rig.device().mapped_bytes(), budget.limit());

      constexpr std::array kRows = {1, 1, 1, 1, 1, 2, 2, 3, 3, 16, 40, 260};
      ASSERT_EQ(rig.Step(router, kRows[random.Below(kRows.size())]), absl::OkStatus());
    }
    CheckStats(rig);
  }

  void CheckStats(CacheRig& rig) {
    const ExpertStats stats = rig.cache().stats();
    EXPECT_EQ(stats.hits + stats.fetched_misses + stats.host_misses, rig.needs());
    EXPECT_LE(stats.correct_predictions, stats.predictions);
    EXPECT_TRUE(settings_.options.misses != MissPath::kCpu || stats.fetched_misses == 0);
    EXPECT_TRUE(settings_.options.prefetch || stats.prefetches == 0);
    totals_.hits += stats.hits;
    totals_.fetched_misses += stats.fetched_misses;
    totals_.host_misses += stats.host_misses;
    totals_.evictions += stats.evictions;
    totals_.prefetches += stats.prefetches;
    totals_.disk_bytes += stats.disk_bytes;
  }

  ScratchFolder folder_;
  ToyExperts model_{kLayers, kExperts, 1};
  ToyRouter router_{kLayers, kExperts, CacheRig::kTopK, 0, 1};
  CacheRig::Settings settings_;
  ExpertStats totals_;
};

// --gtest_shuffle, with --gtest_repeat or --gtest_random_seed, tries other seeds.
TEST_F(ExpertCacheTest, ComputesEachRecordOnceAndNeverRacesOnASlot) {
  const ToyExperts sliced(kLayers, kExperts, 3, /*seed=*/1);
  const ToyExperts uniform(kLayers, kExperts, 1, /*seed=*/2, /*sizes=*/1);
  const ToyExperts mixed(kLayers, kExperts, 2, /*seed=*/3, /*sizes=*/3);
  const std::array<const ToyExperts*, 4> models = {&sliced, &uniform, &mixed, &model_};
  if (GTEST_FLAG_GET(shuffle))
    settings_.seed = 1000 * testing::UnitTest::GetInstance()->random_seed();
  for (const int slots : {0, 1, 2, 7, 20}) {
    for (const MissPath misses : {MissPath::kAuto, MissPath::kGpu, MissPath::kCpu}) {
      for (const int host_slots : {2, 9, 18, 1000}) {
        for (const bool prefetch : {false, true}) {
          settings_.slots = slots;
          settings_.host_slots = host_slots;
          settings_.options.misses = misses;
          settings_.options.prefetch = prefetch;
          SCOPED_TRACE(fmt::format("seed {}: {} slots, path {}, {} host slots, prefetch {}",
                                   ++settings_.seed, slots, static_cast<int>(misses), host_slots,
                                   prefetch));
          Walk(*models.at(Random(settings_.seed).Below(models.size())));
          if (HasFailure()) return;
        }
      }
    }
  }
  EXPECT_THAT((std::array{totals_.hits, totals_.fetched_misses, totals_.host_misses,
                          totals_.evictions, totals_.prefetches, totals_.disk_bytes}),
              testing::Each(testing::Gt(50)));
}

TEST_F(ExpertCacheTest, ShrinksToTheMinimumAndRefills) {
  const ToyExperts model(kLayers, kExperts, 1, /*seed=*/0, /*sizes=*/1);
  const size_t slot_bytes = model.layout().max_record_bytes();
  settings_.slots = 12;
  CacheRig rig(model, settings_);
  const size_t max_kv =
      rig.budget().limit() - RoundUp(ExpertCache::kMinSlots * slot_bytes, CacheRig::kExtent);
  for (int round = 0; round < 3; ++round) {
    ASSERT_TRUE(rig.ResizeKv(0));
    EXPECT_EQ(rig.cache().total_slot_bytes(), 12 * slot_bytes);
    ASSERT_TRUE(rig.Step(router_, 3).ok());
    EXPECT_TRUE(rig.ResizeKv(max_kv));
    EXPECT_FALSE(rig.ResizeKv(max_kv + 1));
    EXPECT_EQ(rig.cache().total_slot_bytes(), ExpertCache::kMinSlots * slot_bytes);
    ASSERT_TRUE(rig.Step(router_, 3).ok());
  }
}

TEST_F(ExpertCacheTest, HoldsRecordsOfSeveralSizesInTheirOwnBytes) {
  const ToyExperts model(kLayers, kExperts, 1, /*seed=*/0, /*sizes=*/3);
  const ExpertLayout& layout = model.layout();
  settings_.slots = layout.records();
  settings_.options.misses = MissPath::kGpu;
  CacheRig rig(model, settings_);
  const size_t least = layout.total_bytes() / kExperts * ExpertCache::kMinSlots;
  const size_t max_kv = rig.budget().limit() - RoundUp(least, CacheRig::kExtent);
  for (int round = 0; round < 2; ++round) {
    ASSERT_TRUE(rig.ResizeKv(0));
    EXPECT_EQ(rig.cache().total_slot_bytes(), layout.total_bytes());
    const uint64_t misses = rig.cache().stats().fetched_misses;
    ASSERT_TRUE(rig.Step(router_, 40).ok());
    EXPECT_EQ(rig.cache().stats().fetched_misses, misses);
    EXPECT_TRUE(rig.ResizeKv(max_kv));
    EXPECT_FALSE(rig.ResizeKv(max_kv + 1));
    EXPECT_EQ(rig.cache().total_slot_bytes(), least);
    ASSERT_TRUE(rig.Step(router_, 40).ok());
  }
  EXPECT_EQ(rig.cache().stats().host_misses, 0);
}

TEST_F(ExpertCacheTest, APromptLeavesTheHotSetInPlace) {
  constexpr int kMany = 64;
  const ToyExperts model(kLayers, kMany, 1);
  settings_.slots = kLayers * kMany / 4;
  for (const MissPath misses : {MissPath::kAuto, MissPath::kGpu}) {
    settings_.options.misses = misses;
    CacheRig rig(model, settings_);
    rig.ResizeKv(0);
    ToyRouter decoding(kLayers, kMany, CacheRig::kTopK, /*skew=*/1000, 1);
    ToyRouter prompt(kLayers, kMany, CacheRig::kTopK, /*skew=*/0, 2);
    ASSERT_TRUE(rig.Step(prompt, 600).ok());
    for (int step = 0; step < 30; ++step) ASSERT_TRUE(rig.Step(decoding, 1).ok());
    for (const int rows : {2000, 200}) ASSERT_TRUE(rig.Step(prompt, rows).ok());
    const uint64_t hits = rig.cache().stats().hits;
    ASSERT_TRUE(rig.Step(decoding, 1).ok());
    EXPECT_EQ(rig.cache().stats().hits - hits, kLayers * CacheRig::kTopK);
  }
}

TEST_F(ExpertCacheTest, AFailedReadIsAnErrorOnEveryPath) {
  settings_.slots = 4;
  settings_.host_slots = 6;
  for (const MissPath misses : {MissPath::kAuto, MissPath::kGpu, MissPath::kCpu}) {
    settings_.options.misses = misses;
    CacheRig rig(model_, settings_);
    rig.ResizeKv(0);
    ASSERT_TRUE(rig.Step(router_, 1).ok());
    const std::filesystem::path file = rig.cache().host().file();
    std::filesystem::resize_file(file, std::filesystem::file_size(file) / 2);
    EXPECT_TRUE(absl::IsDataLoss(rig.Step(router_, 40)));
  }
}

TEST_F(ExpertCacheTest, AStuckWorkerIsAnErrorAndDoesNotBlockUnloading) {
  settings_.options.misses = MissPath::kCpu;
  settings_.options.stall_timeout = std::chrono::milliseconds(50);
  const auto step_and_unload = [&] {
    {
      CacheRig rig(model_, settings_);
      rig.host_device().before_experts = [] {
        while (true) pause();
      };
      fmt::print(stderr, "{}\n", MessageOf(rig.Step(router_, 1)));
    }
    _exit(0);
  };
  // In a process of its own, since the worker never ends.
  EXPECT_EXIT(step_and_unload(), testing::ExitedWithCode(0), "has made no progress");
}

}  // namespace
}  // namespace spillway
