// The cache between steps: its size, its staging memory and its figures.

#include "engine/experts/cache/expert_cache.h"

#include <algorithm>
#include <bit>

#include "engine/memory/layout.h"

namespace spillway {
namespace {

// With more rows than this, nearly every expert has too many for the CPU to be worth the copy.
constexpr int kMostHostRows = 256;
constexpr size_t kFillBatch = 16;

}  // namespace

ExpertCache::ExpertCache(Parts parts)
    : parts_(std::move(parts)),
      slots_(parts_.device, *parts_.region, *parts_.host, parts_.layout, *parts_.policy,
             costs_.link),
      trace_(parts_.options.routing_trace),
      worker_(std::make_unique<HostWorker>(std::move(parts_.host_device))) {}

ExpertCache::~ExpertCache() {
  parts_.device.InsertFence()->Wait().IgnoreError();
  if (!worker_->busy() || worker_->Finish(parts_.options.patience).ok()) return;
  // A stuck worker cannot be joined and may yet wake, so it and what it uses are never freed.
  static auto& abandoned = *std::make_unique<std::vector<std::shared_ptr<void>>>().release();
  abandoned.insert(abandoned.end(), {std::move(worker_), std::move(parts_.host), staging_});
}

ExpertStats ExpertCache::stats() const {
  const std::scoped_lock lock(published_mutex_);
  ExpertStats stats = published_;
  stats.disk_bytes = parts_.host->disk_bytes_read();
  stats.host_bytes = parts_.host->bytes();
  stats.pinned_bytes = parts_.host->pinned_bytes();
  return stats;
}

bool ExpertCache::GiveWay(size_t bytes) {
  const int slots = slots_.table().size();
  if (slots <= kFloorSlots) return false;
  const size_t leaving =
      std::clamp<size_t>(CeilDiv(bytes, slots_.slot_bytes()), 1, slots - kFloorSlots);
  Settle();
  Resize(slots - static_cast<int>(leaving));
  return slots_.table().size() < slots;
}

void ExpertCache::Refill(size_t spare_bytes) {
  const int slots = slots_.table().size();
  const size_t fitting = (parts_.region->size() + spare_bytes) / slots_.slot_bytes();
  int more = static_cast<int>(std::min<size_t>(fitting, parts_.most_slots)) - slots;
  if (more > 0) Settle();
  // Another process may have taken part of what the budget allows.
  for (; more > 0 && slots_.table().size() == slots; more /= 2) Resize(slots + more);
  if (slots_.table().size() > slots) FillEmptySlots(slots_.table().size() - slots, slots == 0);
}

// Hottest first, and evenly over the layers among equals. Left to the next prompt, the first layers
// would get every slot.
void ExpertCache::FillEmptySlots(int count, bool from_disk) {
  const ExpertLayout& layout = parts_.layout;
  std::vector<RecordId> wanted;
  for (int index = 0; index < layout.layer_records(); ++index) {
    for (RecordId record = index; record < layout.records(); record += layout.layer_records()) {
      if (slots_.table().Find(record) == kNoSlot && (from_disk || parts_.host->Has(record)))
        wanted.push_back(record);
    }
  }
  std::ranges::stable_sort(wanted, std::greater(), [&](RecordId record) {
    return parts_.policy->Score(record / layout.slices);
  });
  std::span<const RecordId> left = std::span(wanted).first(std::min<size_t>(count, wanted.size()));
  // What fails here fails again when a step needs it, which reports it.
  while (!left.empty()) {
    const size_t batch =
        std::min<size_t>({left.size(), static_cast<size_t>(parts_.host->room()), kFillBatch});
    if (!slots_.Fetch(left.first(batch), false).ok() || !slots_.ReapOldest().ok()) return;
    left = left.subspan(batch);
  }
}

bool ExpertCache::Prepare(int rows) {
  const ExpertOptions& options = parts_.options;
  const bool uses_host = slots_.table().size() == 0 || options.misses == MissPath::kCpu ||
                         (options.misses == MissPath::kAuto && rows <= kMostHostRows);
  const size_t choices = static_cast<size_t>(rows) * parts_.top_k;
  const size_t values =
      uses_host ? static_cast<size_t>(rows) * parts_.layout.formats[0].hidden_size : 0;
  Layout layout;
  const auto choices_at = layout.Add<Choice>(choices);
  const auto predicted_at = layout.Add<Choice>(choices);
  const auto input_at = layout.Add<std::byte>(values * SizeOf(DType::kF16));
  const auto sums_at = layout.Add<float>(values);
  if (layout.size() > staging_bytes_) {
    Settle();
    const size_t bytes = std::bit_ceil(layout.size());
    absl::StatusOr<Buffer> staging = parts_.device.AllocateStaging(bytes);
    if (!staging.ok()) return false;
    staging_ = *std::move(staging);
    staging_bytes_ = bytes;
  }
  for (const ExpertFormat& format : parts_.layout.formats) {
    if (uses_host && !worker_->Prepare(format, static_cast<int>(choices))) return false;
  }
  rows_ = rows;
  choices_ = choices_at.In(staging_.get());
  predicted_ = predicted_at.In(staging_.get());
  host_input_ = uses_host ? input_at.In(staging_.get()) : nullptr;
  host_sums_ = sums_at.In(staging_.get());
  predicted_layer_ = -1;
  return true;
}

void ExpertCache::AddHostCopies(RouteOp& route) const {
  route.host_choices = choices_;
  route.host_input = host_input_;
}

// A device that fails here fails the next step too, which reports it.
void ExpertCache::Settle() {
  parts_.device.InsertFence()->Wait().IgnoreError();
  while (!waves_.empty()) ReleaseOldestWave();
  while (slots_.fetching() && slots_.ReapOldest().ok()) {
  }
}

void ExpertCache::Resize(int slots) {
  if (slots_.fetching()) return;  // only after a failed transfer
  if (slots_.Resize(slots)) held_slot_bytes_ = slots * slots_.slot_bytes();
}

}  // namespace spillway
