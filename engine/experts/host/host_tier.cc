#include "engine/experts/host/host_tier.h"

#include <algorithm>
#include <atomic>
#include <vector>

#include "engine/experts/cache/slot_table.h"
#include "engine/experts/disk/expert_file.h"
#include "engine/experts/expert_packer.h"
#include "engine/experts/host/host_arena.h"

namespace spillway {
namespace {

// Holds all records permanently, each in the slot with its own number.
class WholeHostTier final : public HostTier {
 public:
  explicit WholeHostTier(HostArena arena) : arena_(std::move(arena)) {}

  bool Has(RecordId) const override { return true; }
  int room() const override { return 1 << 30; }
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
  CachedHostTier(ExpertLayout layout, const ExpertPolicy& policy, HostArena arena,
                 std::unique_ptr<RecordReaders> readers, std::filesystem::path file)
      : layout_(std::move(layout)),
        arena_(std::move(arena)),
        table_(policy, layout_.records(), layout_.slices),
        readers_(std::move(readers)),
        file_(std::move(file)) {
    table_.Resize(arena_.slots());
  }

  bool Has(RecordId record) const override { return table_.Find(record) != kNoSlot; }
  int room() const override { return table_.unheld(); }
  const std::byte* Address(RecordId held) const override { return arena_.slot(table_.Find(held)); }
  void Release(RecordId held) override { table_.Release(table_.Find(held)); }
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
      table_.Hold(table_.Find(record));
      if (may_keep) table_.NoteHit(table_.Find(record));
    }
    if (missing_.empty()) return absl::OkStatus();

    const absl::Status status = ReadMissing(may_keep);
    if (!status.ok()) {
      for (const RecordId record : records) Release(record);
      for (const auto& request : requests_) table_.Forget(table_.Find(request.record));
    }
    return status;
  }

  // It takes each layer's last records, to overlap least with a device that takes the first.
  absl::Status FillAndPin(Device& device, size_t max_pinned_bytes) {
    std::vector<RecordId> records(arena_.slots());
    for (int slot = 0; slot < arena_.slots(); ++slot) {
      const int layer = slot % layout_.layers();
      records[slot] = (layer + 1) * layout_.layer_records() - 1 - slot / layout_.layers();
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
        table_.Hold(table_.Find(record));
        continue;
      }
      requests_.push_back({record, arena_.slot(table_.Claim(record, may_keep))});
      bytes += layout_.BytesOf(record);
    }
    SPILLWAY_RETURN_IF_ERROR(readers_->Read(requests_));
    disk_bytes_read_ += bytes;
    return absl::OkStatus();
  }

  ExpertLayout layout_;
  HostArena arena_;
  SlotTable table_;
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

absl::StatusOr<std::unique_ptr<HostTier>> StartCachedHostTier(RecordStore store,
                                                              const ExpertLayout& layout,
                                                              const ExpertPolicy& policy,
                                                              Device& device, int slots,
                                                              const ExpertOptions& options) {
  SPILLWAY_CHECK(slots <= layout.records());
  SPILLWAY_ASSIGN_OR_RETURN(HostArena arena,
                            HostArena::Create(std::vector<size_t>(slots, layout.slot_bytes())));
  // The readers share the pages, so a read that ends after the tier does still finds them mapped.
  ReadRecord read = [read = std::move(store.read), pages = arena.memory()](
                        RecordId record, std::byte* target) { return read(record, target); };
  SPILLWAY_ASSIGN_OR_RETURN(auto readers,
                            RecordReaders::Start(std::move(read), options.stall_timeout));
  auto tier = std::make_unique<CachedHostTier>(layout, policy, std::move(arena), std::move(readers),
                                               std::move(store.file));
  SPILLWAY_RETURN_IF_ERROR(tier->FillAndPin(device, options.pinned_bytes.value_or(SIZE_MAX)));
  return tier;
}

absl::StatusOr<std::unique_ptr<HostTier>> LoadHostTier(
    const ModelSource& model, const ExpertLayout& layout, const ExpertPolicy& policy,
    Device& device, size_t max_bytes, const ExpertOptions& options, int loader_threads) {
  const int threads = std::max(loader_threads, 1);
  max_bytes = std::max(max_bytes, 2 * layout.slot_bytes());
  if (layout.total_bytes() <= max_bytes) {
    SPILLWAY_ASSIGN_OR_RETURN(HostArena arena, PackIntoArena(model, layout, threads));
    arena.Pin(device, options.pinned_bytes.value_or(SIZE_MAX));
    return std::make_unique<WholeHostTier>(std::move(arena));
  }

  const auto load_over_file = [&]() -> absl::StatusOr<std::unique_ptr<HostTier>> {
    SPILLWAY_ASSIGN_OR_RETURN(const auto file,
                              ExpertFile::OpenOrWrite(model, layout, options, threads));
    const auto read = [file](RecordId record, std::byte* to) { return file->Read(record, to); };
    const int slots = static_cast<int>(max_bytes / layout.slot_bytes());
    return StartCachedHostTier({file->path(), read}, layout, policy, device, slots, options);
  };
  auto tier = load_over_file();
  // An old file with a good header proved damaged, and has been removed.
  if (absl::IsDataLoss(tier.status())) return load_over_file();
  return tier;
}

}  // namespace spillway
