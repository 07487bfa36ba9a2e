#include "engine/experts/host/host_tier.h"

#include <algorithm>
#include <atomic>
#include <utility>
#include <vector>

#include "engine/experts/cache/pooled_tables.h"
#include "engine/experts/disk/expert_file.h"
#include "engine/experts/expert_packer.h"
#include "engine/experts/host/host_arena.h"

namespace spillway {
namespace {

// A pool's slots bound the reads that run at once, so a small tier has one pool for all sizes.
constexpr int kMinHostPoolSlots = 8;

// Holds all records permanently, each in the slot with its own number.
class WholeHostTier final : public HostTier {
 public:
  explicit WholeHostTier(HostArena arena) : arena_(std::move(arena)) {}

  bool Has(RecordId) const override { return true; }
  int room(int) const override { return 1 << 30; }
  absl::Status Acquire(std::span<const RecordId>, bool) override { return absl::OkStatus(); }
  const std::byte* Address(RecordId held) const override { return arena_.slot(held); }
  void Release(RecordId) override {}
  size_t bytes() const override { return arena_.bytes(); }
  size_t pinned_bytes() const override { return arena_.pinned_bytes(); }
  uint64_t disk_bytes_read() const override { return 0; }
  std::filesystem::path file() const override { return {}; }

 private:
  HostArena arena_;
};

// Caches some of the records of a file.
class CachedHostTier final : public HostTier {
 public:
  CachedHostTier(ExpertLayout layout, const ExpertPolicy& policy, SlotPools pools, HostArena arena,
                 std::unique_ptr<RecordReaders> readers, std::filesystem::path file)
      : layout_(std::move(layout)),
        arena_(std::move(arena)),
        tables_(policy, layout_, std::move(pools)),
        readers_(std::move(readers)),
        file_(std::move(file)) {
    tables_.Resize(arena_.slots());
  }

  bool Has(RecordId record) const override { return tables_.Has(record); }
  int room(int layer) const override { return tables_.OfLayer(layer).unheld(); }
  const std::byte* Address(RecordId held) const override {
    return arena_.slot(tables_.SlotOf(held));
  }
  void Release(RecordId held) override { tables_.Release(held); }
  size_t bytes() const override { return arena_.bytes(); }
  size_t pinned_bytes() const override { return arena_.pinned_bytes(); }
  uint64_t disk_bytes_read() const override { return disk_bytes_read_; }
  std::filesystem::path file() const override { return file_; }

  absl::Status Acquire(std::span<const RecordId> records, bool may_keep) override {
    missing_.clear();
    for (const RecordId record : records) {
      if (!Has(record)) missing_.push_back(record);
    }
    // No slot may be reassigned while a read that timed out could still write to it.
    if (!missing_.empty()) SPILLWAY_RETURN_IF_ERROR(readers_->CheckIdle());

    // The cached records are held first, or the missing ones could evict them.
    for (const RecordId record : records) {
      if (!Has(record)) continue;
      tables_.Hold(record);
      if (may_keep) tables_.NoteHit(record);
    }
    if (missing_.empty()) return absl::OkStatus();

    const absl::Status status = ReadMissing(may_keep);
    if (!status.ok()) {
      for (const RecordId record : records) Release(record);
      for (const auto& request : requests_) tables_.Forget(request.record);
    }
    return status;
  }

  // It takes each layer's last records, to overlap least with a device that takes the first.
  absl::Status FillAndPin(Device& device, size_t max_pinned_bytes) {
    std::vector<RecordId> records;
    std::vector<int> taken(tables_.pools().pools());
    for (int index = layout_.layer_records() - 1; index >= 0; --index) {
      for (int layer = 0; layer < layout_.layers(); ++layer) {
        if (taken[tables_.pools().PoolOf(layer)]++ < room(layer)) {
          records.push_back(layer * layout_.layer_records() + index);
        }
      }
    }
    SPILLWAY_RETURN_IF_ERROR(Acquire(records, /*may_keep=*/true));
    for (const RecordId record : records) Release(record);
    disk_bytes_read_ = 0;
    arena_.Pin(device, max_pinned_bytes);
    return absl::OkStatus();
  }

 private:
  absl::Status ReadMissing(bool may_keep) {
    requests_.clear();
    size_t bytes = 0;
    for (const RecordId record : missing_) {
      if (Has(record)) {  // it is listed twice
        tables_.Hold(record);
        continue;
      }
      tables_.Of(record).Claim(record, may_keep);
      requests_.push_back({record, arena_.slot(tables_.SlotOf(record))});
      bytes += layout_.BytesOf(record);
    }
    SPILLWAY_RETURN_IF_ERROR(readers_->Read(requests_));
    disk_bytes_read_ += bytes;
    return absl::OkStatus();
  }

  ExpertLayout layout_;
  HostArena arena_;
  PooledTables tables_;
  std::unique_ptr<RecordReaders> readers_;
  std::filesystem::path file_;
  std::vector<RecordId> missing_;
  std::vector<RecordReaders::Request> requests_;
  std::atomic<uint64_t> disk_bytes_read_ = 0;
};

absl::StatusOr<HostArena> PackIntoArena(const ModelSource& model, const ExpertLayout& layout,
                                        int threads) {
  std::vector<size_t> sizes(layout.records());
  for (RecordId record = 0; record < layout.records(); ++record) {
    sizes[record] = layout.BytesOf(record);
  }
  SPILLWAY_ASSIGN_OR_RETURN(HostArena arena, HostArena::Create(sizes));
  const auto place = [&](RecordId first, int) { return arena.slot(first); };
  const auto leave = [](RecordId, int) { return absl::OkStatus(); };
  SPILLWAY_RETURN_IF_ERROR(PackAllExperts(model, layout, threads, {place, leave}));
  return arena;
}

}  // namespace

SlotPools HostSlotPools(const ExpertLayout& layout, size_t max_bytes) {
  return {layout, kMinHostPoolSlots, std::max(max_bytes, 2 * layout.max_record_bytes())};
}

absl::StatusOr<std::unique_ptr<HostTier>> StartCachedHostTier(RecordStore store,
                                                              const ExpertLayout& layout,
                                                              const ExpertPolicy& policy,
                                                              Device& device, SlotPools pools,
                                                              const ExpertOptions& options) {
  std::vector<size_t> sizes(pools.slots());
  for (int slot = 0; slot < pools.slots(); ++slot) sizes[slot] = pools.BytesOf(slot);
  SPILLWAY_ASSIGN_OR_RETURN(HostArena arena, HostArena::Create(sizes));
  // The readers share the pages, so a read that ends after the tier does still finds them mapped.
  ReadRecord read = [read = std::move(store.read), pages = arena.memory()](
                        RecordId record, std::byte* target) { return read(record, target); };
  SPILLWAY_ASSIGN_OR_RETURN(auto readers,
                            RecordReaders::Start(std::move(read), options.stall_timeout));
  auto tier = std::make_unique<CachedHostTier>(layout, policy, std::move(pools), std::move(arena),
                                               std::move(readers), std::move(store.file));
  SPILLWAY_RETURN_IF_ERROR(tier->FillAndPin(device, options.pinned_bytes.value_or(SIZE_MAX)));
  return tier;
}

absl::StatusOr<std::unique_ptr<HostTier>> LoadHostTier(
    const ModelSource& model, const ExpertLayout& layout, const ExpertPolicy& policy,
    Device& device, size_t max_bytes, const ExpertOptions& options, int loader_threads) {
  const int threads = std::max(loader_threads, 1);
  max_bytes = std::max(max_bytes, 2 * layout.max_record_bytes());
  if (layout.total_bytes() <= max_bytes) {
    SPILLWAY_ASSIGN_OR_RETURN(HostArena arena, PackIntoArena(model, layout, threads));
    arena.Pin(device, options.pinned_bytes.value_or(SIZE_MAX));
    return std::make_unique<WholeHostTier>(std::move(arena));
  }

  const auto load_over_file = [&]() -> absl::StatusOr<std::unique_ptr<HostTier>> {
    SPILLWAY_ASSIGN_OR_RETURN(const auto file,
                              ExpertFile::OpenOrWrite(model, layout, options, threads));
    const auto read = [file](RecordId record, std::byte* to) { return file->Read(record, to); };
    return StartCachedHostTier({file->path(), read}, layout, policy, device,
                               HostSlotPools(layout, max_bytes), options);
  };
  auto tier = load_over_file();
  // An old file with a good header proved damaged, and has been removed.
  if (absl::IsDataLoss(tier.status())) return load_over_file();
  return tier;
}

}  // namespace spillway
