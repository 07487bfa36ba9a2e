#include "engine/experts/host/host_tier.h"

#include <algorithm>
#include <vector>

#include "engine/experts/disk/expert_file.h"
#include "engine/experts/host/cached_host_tier.h"
#include "engine/experts/host/host_arena.h"
#include "engine/experts/pack_all.h"

namespace spillway {
namespace {

// Every record lies in the slot of its own number, for good.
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

absl::StatusOr<std::unique_ptr<HostTier>> LoadHostTier(
    const ModelSource& model, const ExpertLayout& layout, const ExpertPolicy& policy,
    Device& device, size_t most_bytes, const ExpertOptions& options, int loader_threads) {
  const int threads = std::max(loader_threads, 1);
  most_bytes = std::max(most_bytes, 2 * layout.slot_bytes());
  if (layout.total_bytes() <= most_bytes) {
    SPILLWAY_ASSIGN_OR_RETURN(HostArena arena, PackIntoArena(model, layout, threads));
    arena.Pin(device, options.pinned_bytes.value_or(SIZE_MAX));
    return std::make_unique<WholeHostTier>(std::move(arena));
  }

  const auto load_over_file = [&]() -> absl::StatusOr<std::unique_ptr<HostTier>> {
    SPILLWAY_ASSIGN_OR_RETURN(const auto file,
                              ExpertFile::OpenOrWrite(model, layout, options, threads));
    const auto read = [file](RecordId record, std::byte* to) { return file->Read(record, to); };
    const int slots = static_cast<int>(most_bytes / layout.slot_bytes());
    return StartCachedHostTier({file->path(), read}, layout, policy, device, slots, options);
  };
  auto tier = load_over_file();
  // An old file with a good header proved damaged, and has been removed.
  if (absl::IsDataLoss(tier.status())) return load_over_file();
  return tier;
}

}  // namespace spillway
