#include "engine/experts/cache/expert_cache.h"

#include <algorithm>
#include <bit>
#include <chrono>

#include "engine/memory/layout.h"

namespace spillway {
namespace {

// With more rows than this, nearly every expert has too many for the CPU to be worth the copy.
constexpr int kMaxHostRows = 256;
constexpr size_t kFillBatch = 16;

}  // namespace

ExpertCache::ExpertCache(Parts parts)
    : parts_(std::move(parts)),
      slots_(parts_.device, *parts_.region, *parts_.host, parts_.layout, parts_.pools,
             *parts_.policy, costs_.transfer),
      trace_(parts_.options.routing_trace),
      worker_(std::make_unique<HostWorker>(std::move(parts_.host_device))),
      planner_(parts_.layout, parts_.options.misses, *parts_.policy, slots_, costs_),
      executor_(parts_.device, parts_.layout, slots_, *parts_.host, *worker_, costs_.host,
                parts_.options.stall_timeout),
      prefetcher_(parts_.layout, slots_, *parts_.host, costs_.transfer, totals_) {}

ExpertCache::~ExpertCache() {
  parts_.device.InsertFence()->Wait().IgnoreError();
  if (!worker_->busy() || worker_->Finish(parts_.options.stall_timeout).ok()) return;
  // A stuck worker cannot be joined and may still wake, so it and what it uses are never freed.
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

bool ExpertCache::Shrink(size_t bytes) {
  const PooledTables& tables = slots_.tables();
  const int slots = tables.size();
  if (slots <= parts_.pools.min_slots()) return false;
  const int staying = parts_.pools.SlotsIn(tables.bytes() - std::min(bytes, tables.bytes()));
  Synchronize();
  Resize(std::clamp(staying, parts_.pools.min_slots(), slots - 1));
  return tables.size() < slots;
}

void ExpertCache::Refill(size_t spare_bytes) {
  const PooledTables& tables = slots_.tables();
  const int slots = tables.size();
  int more = parts_.pools.SlotsIn(parts_.region->size() + spare_bytes) - slots;
  if (more > 0) Synchronize();
  // Another process may have taken part of what the budget allows.
  for (; more > 0 && tables.size() == slots; more /= 2) Resize(slots + more);
  if (tables.size() > slots) FillSlotsFrom(slots);
}

// Takes the hottest records first, spreading ties evenly over the layers. If the slots were left
// for the next prompt to fill, the first layers would get them all.
void ExpertCache::FillSlotsFrom(int first) {
  const ExpertLayout& layout = parts_.layout;
  const PooledTables& tables = slots_.tables();
  const bool from_disk = first == 0;
  std::vector<RecordId> missing;
  for (int index = 0; index < layout.layer_records(); ++index) {
    for (RecordId record = index; record < layout.records(); record += layout.layer_records()) {
      if (!tables.Has(record) && (from_disk || parts_.host->Has(record))) missing.push_back(record);
    }
  }
  std::ranges::stable_sort(missing, std::greater(), [&](RecordId record) {
    return parts_.policy->Score(record / layout.slices);
  });
  std::vector<int> empty(parts_.pools.pools());
  for (int pool = 0; pool < std::ssize(empty); ++pool) {
    empty[pool] =
        parts_.pools.CountAmong(pool, tables.size()) - parts_.pools.CountAmong(pool, first);
  }
  std::vector<RecordId> wanted;
  for (const RecordId record : missing) {
    if (empty[tables.PoolOf(record)]-- > 0) wanted.push_back(record);
  }
  size_t most = kFillBatch;
  for (int layer = 0; layer < layout.layers(); ++layer) {
    most = std::min<size_t>(most, parts_.host->room(layer));
  }
  // Errors are ignored: the fetch fails again when a step needs the record, and is reported then.
  for (std::span<const RecordId> left = wanted; !left.empty();) {
    const size_t batch = std::min(left.size(), most);
    if (!slots_.Fetch(left.first(batch), false).ok() || !slots_.ReapOldest().ok()) return;
    left = left.subspan(batch);
  }
}

bool ExpertCache::Prepare(int rows) {
  const ExpertOptions& options = parts_.options;
  const bool uses_host = slots_.tables().HasEmptyPool() || options.misses == MissPath::kCpu ||
                         (options.misses == MissPath::kAuto && rows <= kMaxHostRows);
  const size_t choices = static_cast<size_t>(rows) * parts_.top_k;
  const size_t values =
      uses_host ? static_cast<size_t>(rows) * parts_.layout.formats[0].hidden_size : 0;
  Layout layout;
  const auto choices_at = layout.Add<Choice>(choices);
  const auto predicted_at = layout.Add<Choice>(choices);
  const auto input_at = layout.Add<std::byte>(values * SizeOf(DType::kF16));
  const auto sums_at = layout.Add<float>(values);
  if (layout.size() > staging_bytes_) {
    Synchronize();
    const size_t bytes = std::bit_ceil(layout.size());
    absl::StatusOr<Buffer> staging = parts_.device.AllocateStaging(bytes);
    if (!staging.ok()) return false;
    staging_ = *std::move(staging);
    staging_bytes_ = bytes;
  }
  for (const ExpertFormat& format : parts_.layout.formats) {
    if (uses_host && !worker_->Prepare(format, static_cast<int>(choices))) return false;
  }
  step_ = {.rows = rows,
           .top_k = parts_.top_k,
           .choices = {choices_at.In(staging_.get()), choices},
           .predicted = {predicted_at.In(staging_.get()), choices},
           .host_input = uses_host ? input_at.In(staging_.get()) : nullptr,
           .host_sums = sums_at.In(staging_.get())};
  prefetcher_.BeginStep();
  return true;
}

void ExpertCache::AddHostCopies(RouteOp& route) const {
  route.host_choices = step_.choices.data();
  route.host_input = step_.host_input;
}

bool ExpertCache::WantsPrediction(int layer) const {
  // A step with as many choices as experts keeps the transfers going anyway.
  return parts_.options.prefetch && parts_.options.misses != MissPath::kCpu &&
         layer + 1 < parts_.layout.layers() && slots_.tables().OfLayer(layer + 1).size() > 0 &&
         std::ssize(step_.choices) < parts_.layout.experts;
}

absl::Status ExpertCache::Compute(int layer, const ExpertsOp& op, Fence& routed, Fence* predicted,
                                  CombineOp& combine) {
  SPILLWAY_RETURN_IF_ERROR(slots_.ReapFinished());
  SPILLWAY_RETURN_IF_ERROR(routed.Wait());
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  // The queue runs in order, so this layer's routing shows that the previous one's waves are done.
  executor_.ReleaseWaves();
  SPILLWAY_RETURN_IF_ERROR(slots_.ReapFinished());
  if (step_.rows == 1) trace_.Add(layer, parts_.layout.layers(), step_.choices);
  prefetcher_.CheckPrediction(layer, step_);

  const LayerPlan& plan = planner_.Plan(layer, step_);
  SPILLWAY_RETURN_IF_ERROR(executor_.Start(plan, step_, op, combine));
  const double fetched_after = plan.to_fetch.empty() ? 0 : elapsed() + slots_.BacklogSeconds();
  SPILLWAY_RETURN_IF_ERROR(
      prefetcher_.Prefetch(layer, plan, step_, executor_.ExpectedHostSeconds(), predicted));
  SPILLWAY_RETURN_IF_ERROR(executor_.FinishOnHost());

  if (!plan.misses.empty()) totals_.stalled_seconds += std::max(elapsed(), fetched_after);
  PublishStats(plan);
  return absl::OkStatus();
}

void ExpertCache::PublishStats(const LayerPlan& plan) {
  totals_.hits += plan.hits.size() + plan.arriving.size();
  totals_.fetched_misses += plan.to_fetch.size();
  totals_.host_misses += plan.for_host.size();
  totals_.evictions = slots_.tables().evictions();
  totals_.fetched_bytes = slots_.fetched_bytes();
  const std::scoped_lock lock(published_mutex_);
  published_ = totals_;
}

// Waits for all ops and transfers, so that no slot is held. A device that fails here fails the next
// step too, which reports it.
void ExpertCache::Synchronize() {
  parts_.device.InsertFence()->Wait().IgnoreError();
  executor_.ReleaseWaves();
  while (slots_.fetching() && slots_.ReapOldest().ok()) {
  }
}

void ExpertCache::Resize(int slots) {
  if (slots_.fetching()) return;  // only after a failed transfer
  if (slots_.Resize(slots)) held_slot_bytes_ = slots_.tables().bytes();
}

}  // namespace spillway
