#include "engine/experts/expert_store.h"

#include <algorithm>
#include <fstream>
#include <limits>

#include "base/host_limits.h"
#include "base/parallel_for.h"
#include "engine/experts/expert_packer.h"
#include "kernels/cpu/cpu_device.h"

namespace spillway {
namespace {

constexpr size_t kNoLimit = std::numeric_limits<size_t>::max();
// Small enough for one large expert to be shared between the GPU and the CPU.
constexpr size_t kMaxOffloadedRecordBytes = 24 * kMiB;
// Where the slots are host memory too, the host tier only receives reads from the disk.
constexpr size_t kReadBufferSlots = 8;

size_t SlotCap(const DeviceInfo& device, const ExpertOptions& options) {
  return std::min(options.cache_bytes.value_or(kNoLimit),
                  device.has_own_memory() ? kNoLimit : options.host_bytes.value_or(kNoLimit));
}

// Resident experts are never sliced, so each is one record.
absl::Status LoadResident(const ModelSource& model, Device& device, int threads,
                          ExpertStore& store) {
  const ExpertLayout& layout = store.layout;
  for (const ExpertFormat& format : layout.formats) {
    SPILLWAY_ASSIGN_OR_RETURN(store.resident.emplace_back(),
                              device.AllocateBytes(layout.experts * format.record_bytes()));
  }
  std::vector<std::shared_ptr<std::byte>> buffers(threads);
  return ParallelFor(layout.records(), threads, [&](RecordId record, int thread) {
    std::shared_ptr<std::byte>& buffer = buffers[thread];
    if (buffer == nullptr) buffer = AllocateShared<std::byte>(layout.max_record_bytes());
    SPILLWAY_RETURN_IF_ERROR(ReadAndPackExpert(model, layout, record, buffer.get()));
    const size_t bytes = layout.BytesOf(record);
    std::byte* layer_records = store.resident[layout.LayerOf(record)].get();
    return device.WriteBytes(layer_records + layout.ExpertOf(record) * bytes, buffer.get(), bytes);
  });
}

std::string DescribeTiers(const ExpertCache& cache, const ExpertLayout& layout,
                          const DeviceInfo& device) {
  const HostTier& host = cache.host();
  std::string text =
      fmt::format("{} offloaded; up to {} cached in {}", FormatBytes(layout.total_bytes()),
                  FormatBytes(cache.total_slot_bytes()), device.is_gpu() ? "GPU memory" : "RAM");
  if (device.is_gpu()) {
    text += fmt::format("\n{} in RAM, ", FormatBytes(host.bytes()));
    text += host.pinned_bytes() >= host.bytes()
                ? "pinned"
                : fmt::format("{} of it pinned; the rest is staged by the driver, which is slower",
                              FormatBytes(host.pinned_bytes()));
  }
  if (!host.file().empty()) text += fmt::format("\nall on disk, in {}", host.file().string());
  return text;
}

}  // namespace

size_t ExpertHostBytes(const DeviceInfo& device, const ExpertLayout& layout,
                       const ExpertOptions& options) {
  if (!device.has_own_memory()) return kReadBufferSlots * layout.max_record_bytes();
  const size_t available = AvailableHostMemory();
  return options.host_bytes.value_or(available -
                                     std::min(available, std::max(2 * kGiB, available / 10)));
}

size_t ExpertPlan::FloorBytes() const {
  return offloaded ? pools.OffsetOf(pools.min_slots()) : layout.total_bytes();
}

absl::StatusOr<ExpertPlan> PlanExperts(const ModelSource& model, const DeviceInfo& device,
                                       size_t room, const ExpertOptions& options) {
  ExpertPlan plan;
  if (std::ranges::none_of(model.spec().layers, &LayerSpec::has_experts)) return plan;
  const size_t cap = SlotCap(device, options);
  SPILLWAY_ASSIGN_OR_RETURN(plan.layout, LayOutExperts(model, kNoLimit));
  if (plan.layout.total_bytes() <= std::min(room, cap)) return plan;
  SPILLWAY_ASSIGN_OR_RETURN(plan.layout, LayOutExperts(model, kMaxOffloadedRecordBytes));
  plan.offloaded = true;
  plan.pools = SlotPools(plan.layout, ExpertCache::kMinSlots, cap);
  return plan;
}

absl::StatusOr<ExpertStore> LoadExperts(const ModelSource& model, const ExpertPlan& plan,
                                        Device& device, Budget& budget, size_t extent,
                                        const ExpertOptions& options, int loader_threads) {
  const ExpertLayout& layout = plan.layout;
  const DeviceInfo& info = device.info();
  ExpertStore store = {.layout = layout};
  if (layout.layers() == 0) return store;
  if (!plan.offloaded) {
    SPILLWAY_CHECK(budget.Take(Pool::kExperts, layout.total_bytes()));
    SPILLWAY_RETURN_IF_ERROR(LoadResident(model, device, std::max(loader_threads, 1), store));
    store.description = fmt::format("{}, all resident", FormatBytes(layout.total_bytes()));
    return store;
  }

  if (!options.routing_trace.empty() && !std::ofstream(options.routing_trace, std::ios::app)) {
    return InvalidArgument("cannot write to {}; give --trace-routing another path",
                           options.routing_trace.string());
  }
  ExpertCache::Parts parts = {device, layout, model.spec().experts.top_k, options, plan.pools};
  if (!info.is_gpu()) {
    // The device is the CPU, so there is no transfer to hide and no second processor to use.
    parts.options.prefetch = false;
    if (options.misses == MissPath::kAuto) parts.options.misses = MissPath::kGpu;
  }
  SPILLWAY_ASSIGN_OR_RETURN(auto range, device.ReserveAddresses(RoundUp(budget.spare(), extent)));
  parts.region = std::make_unique<Region>(std::move(range), extent, budget, Pool::kExperts);
  parts.policy = std::make_unique<ExpertPolicy>(layout.layers(), layout.experts);
  // Where pinned memory is scarce, this much is saved for the steps' own staging.
  SPILLWAY_ASSIGN_OR_RETURN(Buffer saved, device.AllocateStaging(32 * kMiB));
  SPILLWAY_ASSIGN_OR_RETURN(
      parts.host, LoadHostTier(model, layout, *parts.policy, device,
                               ExpertHostBytes(info, layout, options), options, loader_threads));
  saved.reset();
  // Beside a GPU, the engine's own thread keeps one core busy. Where there are many, another is
  // left for the server's threads, which would otherwise stall a layer for each token it sends.
  const int kept_cores = !info.is_gpu() ? 0 : options.threads < 8 ? 1 : 2;
  SPILLWAY_ASSIGN_OR_RETURN(parts.host_device,
                            OpenCpuDevice({.threads = std::max(1, options.threads - kept_cores)}));
  store.cache = std::make_unique<ExpertCache>(std::move(parts));
  store.cache->Refill(budget.spare() / extent * extent);
  store.description = DescribeTiers(*store.cache, layout, info);
  return store;
}

ExpertMap MapExperts(const ExpertStore& store, const DeviceInfo& device) {
  const ExpertLayout& layout = store.layout;
  const ExpertCache* cache = store.cache.get();
  const ExpertTier on_device = device.is_gpu() ? ExpertTier::kGpu : ExpertTier::kRam;
  ExpertMap map = {.offloaded = cache != nullptr};
  map.layers.assign(layout.layers(), std::vector<ExpertTier>(layout.experts, on_device));
  for (RecordId record = 0; record < layout.records(); ++record) {
    ExpertTier tier = on_device;
    if (cache != nullptr && !cache->HasSlot(record)) {
      tier = cache->host().Has(record) ? ExpertTier::kRam : ExpertTier::kDisk;
    }
    map.bytes[static_cast<size_t>(tier)] += layout.BytesOf(record);
    ExpertTier& slowest = map.layers[layout.LayerOf(record)][layout.ExpertOf(record)];
    slowest = std::max(slowest, tier);
  }
  return map;
}

}  // namespace spillway
