#include "engine/experts/host/host_tier.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <latch>
#include <set>
#include <thread>

#include "engine/experts/host/host_arena.h"
#include "tests/unit/engine/experts/tier_fixture.h"

namespace spillway {
namespace {

using HostTierTest = TierFixture;

TEST_F(HostTierTest, HoldsEverythingOnceWithNoFileIfItFits) {
  const auto tier =
      LoadHostTier(model_, layout_, policy_, device_, layout_.total_bytes(), options_, 3).value();
  EXPECT_EQ(tier->bytes(), layout_.total_bytes());
  EXPECT_EQ(model_.reads(), kLayers * kExperts);
  EXPECT_GT(tier->room(0), layout_.records());
  EXPECT_TRUE(tier->file().empty());
  EXPECT_THAT(folder_.Names(), testing::IsEmpty());
  EXPECT_TRUE(ReadEverything(*tier, model_).ok());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(tier->Address(11)) % kRecordAlignment, 0);
}

TEST_F(HostTierTest, StartsWithAnEqualShareOfEachLayer) {
  const auto tier = Load(model_, 9).value();
  EXPECT_EQ(tier->bytes(), 9 * layout_.max_record_bytes());
  std::vector<int> present(kLayers);
  for (RecordId record = 0; record < layout_.records(); ++record) {
    present[layout_.LayerOf(record)] += tier->Has(record) ? 1 : 0;
  }
  EXPECT_THAT(present, testing::Each(3));
}

TEST_F(HostTierTest, HeldRecordsKeepTheirBytesUnderRandomUse) {
  for (const int slots : {0, 3, 7, 20}) {
    const auto tier = Load(model_, slots).value();
    const auto rooms = [&] { return std::array{tier->room(0), tier->room(1), tier->room(2)}; };
    const std::array idle_rooms = rooms();
    // Only the largest of these tiers has a pool for each size.
    EXPECT_THAT(idle_rooms,
                testing::ElementsAreArray(slots == 20 ? std::vector{14, 8, 14}
                                                      : std::vector(3, std::max(slots, 2))));
    Random random(slots);
    ToyRouter router(kLayers, kExperts, 2, 1, slots);
    std::vector<RecordId> held;
    for (int step = 0; step < 200; ++step) {
      policy_.Observe(step % kLayers, router.Count(step % kLayers, 1), 1);
      std::vector<RecordId> wanted(random.Below(std::ranges::min(rooms()) + 1));
      for (RecordId& record : wanted) record = random.Below(layout_.records());
      size_t expected_bytes = tier->disk_bytes_read();
      for (const RecordId record : std::set(wanted.begin(), wanted.end())) {
        if (!tier->Has(record)) expected_bytes += layout_.BytesOf(record);
      }
      ASSERT_TRUE(tier->Acquire(wanted, random.Below(2) == 0).ok());
      ASSERT_EQ(tier->disk_bytes_read(), expected_bytes);
      held.insert(held.end(), wanted.begin(), wanted.end());
      std::erase_if(held, [&](RecordId record) {
        EXPECT_TRUE(model_.Matches(record, tier->Address(record)));
        const bool release = random.Below(3) > 0;
        if (release) tier->Release(record);
        return release;
      });
    }
    for (const RecordId record : held) tier->Release(record);
    EXPECT_EQ(rooms(), idle_rooms);
  }
}

TEST_F(HostTierTest, StopsAtTheFirstErrorFromTheSource) {
  for (const int slots : {4, 1000}) {
    ToyExperts model(kLayers, 32, 1);
    model.before_read = [](int earlier) {
      return earlier < 2 ? absl::OkStatus() : absl::CancelledError("stopped");
    };
    EXPECT_EQ(Load(model, slots).status(), absl::CancelledError("stopped"));
    EXPECT_LE(model.reads(), 2 + 3);  // each thread may fail once
    EXPECT_THAT(folder_.Names(), testing::IsEmpty());
  }
}

// A disk on which record 0 hangs until it is let go, record 1 fails, and each is filled with its
// id.
class BadDiskTest : public TierFixture {
 protected:
  struct Disk {
    std::atomic<bool> hangs = false;
    std::latch let_go{1};
    std::latch landed{1};
  };

  absl::Status Start(std::chrono::milliseconds stall_timeout) {
    options_.stall_timeout = stall_timeout;
    disk_ = std::make_shared<Disk>();
    const auto read = [disk = disk_](RecordId record, std::byte* target) {
      if (record == 1) return absl::UnavailableError("bad sector");
      if (record == 0) {
        disk->hangs = true;
        disk->let_go.wait();
      }
      std::memset(target, record, kRecordAlignment);
      if (record == 0) disk->landed.count_down();
      return absl::OkStatus();
    };
    SPILLWAY_ASSIGN_OR_RETURN(
        tier_,
        StartCachedHostTier({"file", read}, layout_, policy_, device_,
                            HostSlotPools(layout_, 4 * layout_.max_record_bytes()), options_));
    return absl::OkStatus();
  }

  // On a busy machine the timeout can pass before the read has even begun.
  absl::Status StartAndGetStuck(const std::vector<RecordId>& ids) {
    for (std::chrono::milliseconds stall_timeout(20);; stall_timeout *= 2) {
      absl::Status status = Start(stall_timeout);
      if (status.ok()) status = Acquire(ids);
      if (disk_->hangs || !absl::IsDeadlineExceeded(status)) return status;
      disk_->let_go.count_down();
    }
  }

  void EndTheStuckRead() {
    disk_->let_go.count_down();
    disk_->landed.wait();
  }

  absl::Status Acquire(const std::vector<RecordId>& ids) { return tier_->Acquire(ids, true); }

  std::shared_ptr<Disk> disk_;
  std::unique_ptr<HostTier> tier_;
};

TEST_F(BadDiskTest, AFailedReadHoldsNothingAndIsNotCached) {
  ASSERT_TRUE(Start(std::chrono::hours(1)).ok());
  EXPECT_EQ(Acquire({7, 2, 1, 1}), absl::UnavailableError("bad sector"));
  EXPECT_EQ(tier_->room(0), 4);
  EXPECT_FALSE(tier_->Has(1));
  ASSERT_TRUE(Acquire({2, 3}).ok());
  EXPECT_EQ(*tier_->Address(2), std::byte{2});
}

TEST_F(BadDiskTest, AStuckReadFailsAndItsSlotWaitsForIt) {
  ASSERT_TRUE(absl::IsDeadlineExceeded(StartAndGetStuck({7, 0})));
  EXPECT_FALSE(tier_->Has(0));
  EXPECT_TRUE(absl::IsDeadlineExceeded(Acquire({2})));
  EXPECT_TRUE(Acquire({7}).ok());
  EndTheStuckRead();
  while (!Acquire({2}).ok()) std::this_thread::yield();
  EXPECT_EQ(*tier_->Address(2), std::byte{2});
}

TEST_F(BadDiskTest, AStuckReadMayOutliveTheTier) {
  ASSERT_THAT(MessageOf(StartAndGetStuck({0})), testing::HasSubstr("--expert-folder"));
  tier_.reset();
  EndTheStuckRead();  // it would crash on unmapped pages
}

class PinLimitedDevice : public InertDevice {
 public:
  PinLimitedDevice(size_t largest, size_t total) : largest_(largest), left_(total) {}

  std::shared_ptr<void> Pin(std::byte* memory, size_t bytes) override {
    if (bytes > std::min(largest_, left_)) return nullptr;
    left_ -= bytes;
    pins.emplace_back(memory, bytes);
    return {memory, [this](void*) { ++unpinned; }};
  }

  std::vector<std::span<std::byte>> pins;
  size_t unpinned = 0;

 private:
  size_t largest_;
  size_t left_;
};

TEST(HostArena, PinsWholeSlotsAsFarAsTheDriverAndTheCapAllow) {
  constexpr size_t kSlot = 23 * kMiB;
  constexpr size_t kSlots = 50;
  Random random(1);
  const auto limit = [&] { return random.Below(2) == 0 ? SIZE_MAX : random.Below(1200) * kMiB; };
  for (int round = 0; round < 200; ++round) {
    const size_t largest = limit();
    const size_t total = limit();
    const size_t cap = limit();
    PinLimitedDevice driver(largest, total);
    {
      HostArena arena = HostArena::Create(std::vector(kSlots, kSlot)).value();
      arena.Pin(driver, cap);
      const size_t slots = largest < kSlot ? 0 : std::min(kSlots, std::min(total, cap) / kSlot);
      ASSERT_EQ(arena.pinned_bytes(), slots * kSlot);
      std::byte* end = arena.slot(0);
      for (const std::span<std::byte> pin : driver.pins) {
        ASSERT_TRUE(pin.data() == end && pin.size() % kSlot == 0 && pin.size() <= kGiB);
        end += pin.size();
      }
      ASSERT_EQ(end, arena.slot(slots));
      ASSERT_EQ(driver.unpinned, 0);
    }
    ASSERT_EQ(driver.unpinned, driver.pins.size());
  }
}

}  // namespace
}  // namespace spillway
