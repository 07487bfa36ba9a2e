#include "engine/runtime/step_memory.h"

#include <algorithm>

#include "kernels/api/sizes.h"

namespace spillway {
namespace {

// After a long prompt, its scratch goes back to the experts once this many steps have not used it.
constexpr int kStepsBeforeReturningScratch = 32;

}  // namespace

absl::StatusOr<std::unique_ptr<StepMemory>> StepMemory::Create(Device& device, Budget& budget,
                                                               size_t extent, const KvShape& shape,
                                                               int slots, ExpertCache* experts) {
  auto memory = std::make_unique<StepMemory>(device, budget, extent, experts);
  SPILLWAY_ASSIGN_OR_RETURN(memory->kv_, memory->NewRegion(Pool::kKv));
  SPILLWAY_ASSIGN_OR_RETURN(memory->scratch_, memory->NewRegion(Pool::kScratch));
  SPILLWAY_ASSIGN_OR_RETURN(memory->parted_, memory->NewRegion(Pool::kScratch));
  memory->page_bytes_ = shape.page_bytes();
  memory->cache_ = std::make_unique<KvCache>(*memory->kv_, shape, slots);
  return memory;
}

absl::StatusOr<std::unique_ptr<Region>> StepMemory::NewRegion(Pool pool) {
  SPILLWAY_ASSIGN_OR_RETURN(auto range,
                            device_.ReserveAddresses(RoundUp(budget_.limit(), extent_)));
  return std::make_unique<Region>(std::move(range), extent_, budget_, pool);
}

MemoryUsage StepMemory::usage() const {
  // The two share one region. Its last extent counts for the prefixes once no sequence is left.
  const size_t pages = budget_.held(Pool::kKv);
  const size_t live = std::min(pages, RoundUp(cache_->live_pages() * page_bytes_, extent_));
  const size_t prefix =
      std::min(pages - live, RoundUp(cache_->idle_pages() * page_bytes_, extent_));
  return {.budget = budget_.limit(),
          .weights = budget_.held(Pool::kWeights),
          .kv = pages - prefix,
          .prefix = prefix,
          .scratch = budget_.held(Pool::kScratch),
          .experts = experts_ != nullptr ? experts_->slot_bytes() : budget_.held(Pool::kExperts),
          .kv_growths = kv_->growths(),
          .scratch_growths = scratch_->growths() + parted_->growths()};
}

// A device that fails in here fails the next step too, which reports it.
bool StepMemory::Find(const StepNeeds& needs, bool idle) {
  if (idle && experts_ != nullptr) ReturnIdleScratch(needs);
  if (Grow(needs)) return true;
  if (!idle) return false;
  refill_owed_ = true;
  ShrinkScratch(needs);
  if (Grow(needs)) return true;
  cache_->Compact(device_, needs.missing_pages).IgnoreError();
  if (Grow(needs)) return true;
  // More than the shortfall is needed only if another process has taken memory.
  for (size_t bytes = std::max(Shortfall(needs), extent_); cache_->idle_pages() > 0; bytes *= 2) {
    cache_->DropPrefixes(CeilDiv(bytes, page_bytes_));
    cache_->Compact(device_, needs.missing_pages).IgnoreError();
    if (Grow(needs)) return true;
  }
  if (experts_ == nullptr) return false;
  // Experts stay where they are if even all of them would not make enough room.
  if (Shortfall(needs) > experts_->slot_bytes()) return false;
  for (size_t bytes = std::max(Shortfall(needs), extent_); experts_->GiveWay(bytes);
       bytes = std::max(bytes / 2, extent_)) {
    if (Grow(needs)) return true;
  }
  return false;
}

void StepMemory::Trim(size_t parted_bytes) {
  ShrinkScratch({.parted_bytes = parted_bytes});
  cache_->Compact(device_, 0).IgnoreError();
  RefillExperts();
}

bool StepMemory::Grow(const StepNeeds& needs) {
  return cache_->Reserve(needs.missing_pages) && scratch_->GrowTo(needs.scratch_bytes) &&
         parted_->GrowTo(needs.parted_bytes);
}

size_t StepMemory::Shortfall(const StepNeeds& needs) const {
  const auto lack = [&](const Region& region, size_t bytes) {
    return std::max(RoundUp(bytes, extent_), region.size()) - region.size();
  };
  const size_t lacking = lack(*kv_, (cache_->used_pages() + needs.missing_pages) * page_bytes_) +
                         lack(*scratch_, needs.scratch_bytes) + lack(*parted_, needs.parted_bytes);
  return lacking - std::min(lacking, budget_.spare());
}

void StepMemory::ShrinkScratch(const StepNeeds& needs) {
  scratch_->ShrinkTo(needs.scratch_bytes);
  parted_->ShrinkTo(needs.parted_bytes);
}

void StepMemory::ReturnIdleScratch(const StepNeeds& needs) {
  // Scratch that made room for a few pages has left the rest of itself unused in the budget.
  const size_t unused = refill_owed_ ? budget_.spare() : 0;
  const bool mostly_idle = scratch_->size() + parted_->size() + unused >
                           2 * (needs.scratch_bytes + needs.parted_bytes + 2 * extent_);
  steps_with_idle_scratch_ = mostly_idle ? steps_with_idle_scratch_ + 1 : 0;
  if (steps_with_idle_scratch_ < kStepsBeforeReturningScratch) return;
  ShrinkScratch(needs);
  RefillExperts();
}

void StepMemory::RefillExperts() {
  refill_owed_ = false;
  if (experts_ != nullptr) experts_->Refill(budget_.spare() / extent_ * extent_);
}

}  // namespace spillway
