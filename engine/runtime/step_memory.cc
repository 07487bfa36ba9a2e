#include "engine/runtime/step_memory.h"

#include <algorithm>
#include <tuple>

#include "base/sizes.h"

namespace spillway {
namespace {

// After a long prompt, its scratch goes back to the experts once this many steps have not used it.
constexpr int kStepsBeforeReturningScratch = 32;
// Offloaded experts fill the budget, so a snapshot that always gave way to them would not outlast
// the next page of its own sequence. This many, the last used, are enough for a few chats.
constexpr size_t kSnapshotsBeforeExperts = 8;

}  // namespace

absl::StatusOr<std::unique_ptr<StepMemory>> StepMemory::Create(Device& device, Budget& budget,
                                                               size_t extent, const KvShape& shape,
                                                               int slots, ExpertCache* experts) {
  auto memory = std::make_unique<StepMemory>(device, budget, extent, experts);
  SPILLWAY_ASSIGN_OR_RETURN(memory->kv_, memory->NewRegion(Pool::kKv));
  SPILLWAY_ASSIGN_OR_RETURN(memory->scratch_, memory->NewRegion(Pool::kScratch));
  SPILLWAY_ASSIGN_OR_RETURN(memory->parted_, memory->NewRegion(Pool::kScratch));
  if (shape.state_bytes() > 0) {
    SPILLWAY_ASSIGN_OR_RETURN(memory->states_, memory->NewRegion(Pool::kStates));
  }
  memory->cache_ = std::make_unique<KvCache>(*memory->kv_, shape, slots, memory->states_.get());
  return memory;
}

absl::StatusOr<std::unique_ptr<Region>> StepMemory::NewRegion(Pool pool) {
  SPILLWAY_ASSIGN_OR_RETURN(auto range,
                            device_.ReserveAddresses(RoundUp(budget_.limit(), extent_)));
  return std::make_unique<Region>(std::move(range), extent_, budget_, pool);
}

MemoryUsage StepMemory::usage() const {
  // Sequences and prefixes share a region. Its last extent counts for the prefixes once no sequence
  // is left.
  const auto idle_part = [this](size_t held, size_t live, size_t idle, size_t each) {
    return std::min(held - std::min(held, RoundUp(live * each, extent_)),
                    RoundUp(idle * each, extent_));
  };
  const KvShape& shape = cache_->shape();
  const size_t pages = budget_.held(Pool::kKv);
  const size_t states = budget_.held(Pool::kStates);
  const size_t prefix =
      idle_part(pages, cache_->live_pages(), cache_->idle_pages(), shape.page_bytes()) +
      idle_part(states, cache_->live_states(), cache_->snapshots(), shape.state_bytes());
  return {.budget = budget_.limit(),
          .weights = budget_.held(Pool::kWeights),
          .kv = pages + states - prefix,
          .prefix = prefix,
          .scratch = budget_.held(Pool::kScratch),
          .experts = experts_ != nullptr ? experts_->slot_bytes() : budget_.held(Pool::kExperts),
          .kv_growths = kv_->growths() + (states_ ? states_->growths() : 0),
          .scratch_growths = scratch_->growths() + parted_->growths()};
}

// A device that fails in here fails the next step too, which reports it.
bool StepMemory::Find(const StepNeeds& needs, bool idle) {
  if (idle && experts_ != nullptr) ReturnIdleScratch(needs);
  if (Grow(needs)) return true;
  if (needs.missing_states > 0) {
    cache_->ReuseSnapshots(needs.missing_states, snapshots_before_experts());
    if (Grow(needs)) return true;
  }
  if (!idle) return false;
  refill_owed_ = true;
  ShrinkScratch(needs);
  if (Grow(needs) || CompactAndGrow(needs)) return true;
  if (!states_) return GiveUpPages(needs) || EvictExperts(needs);

  // Snapshots stay if the step has to become smaller anyway. Each region may give up an extent more
  // than its prefixes fill.
  const size_t expert_bytes = experts_ != nullptr ? experts_->slot_bytes() : 0;
  if (Shortfall(needs) > cache_->idle_bytes() + 2 * extent_ + expert_bytes) return false;
  return GiveUpSnapshots(needs, snapshots_before_experts()) || EvictExperts(needs) ||
         GiveUpSnapshots(needs, 0) || EvictExperts(needs);
}

void StepMemory::SeekRoomForCopy() {
  // A hit needs a snapshot other than its own to take the place of.
  if (cache_->snapshots() > std::max<size_t>(snapshots_before_experts(), 1)) return;
  const StepNeeds needs = {.missing_pages = 1, .missing_states = 1};
  refill_owed_ = true;
  if (!CompactAndGrow(needs)) std::ignore = EvictExperts(needs);
}

bool StepMemory::CompactAndGrow(const StepNeeds& needs) {
  cache_->Compact(device_, needs.missing_pages, needs.missing_states).IgnoreError();
  return Grow(needs);
}

bool StepMemory::GiveUpPages(const StepNeeds& needs) {
  // More than the shortfall is needed only if another process has taken memory.
  for (size_t bytes = std::max(Shortfall(needs), extent_); cache_->idle_pages() > 0; bytes *= 2) {
    cache_->DropPrefixes(CeilDiv(bytes, cache_->shape().page_bytes()));
    if (CompactAndGrow(needs)) return true;
  }
  return false;
}

bool StepMemory::GiveUpSnapshots(const StepNeeds& needs, size_t kept) {
  while (cache_->snapshots() > kept) {
    const size_t idle = cache_->idle_bytes();
    const size_t shortfall = Shortfall(needs);
    do {
      cache_->DropSnapshot();
    } while (cache_->snapshots() > kept && idle - cache_->idle_bytes() + extent_ < shortfall);
    if (CompactAndGrow(needs)) return true;
  }
  return false;
}

bool StepMemory::EvictExperts(const StepNeeds& needs) {
  // Experts stay where they are if even all of them would not make enough room.
  if (experts_ == nullptr || Shortfall(needs) > experts_->slot_bytes()) return false;
  for (size_t bytes = std::max(Shortfall(needs), extent_); experts_->Shrink(bytes);
       bytes = std::max(bytes / 2, extent_)) {
    if (Grow(needs)) return true;
  }
  return false;
}

size_t StepMemory::snapshots_before_experts() const {
  return experts_ != nullptr ? kSnapshotsBeforeExperts : 0;
}

void StepMemory::Trim(size_t parted_bytes) {
  ShrinkScratch({.parted_bytes = parted_bytes});
  cache_->Compact(device_, 0).IgnoreError();
  RefillExperts();
}

bool StepMemory::Grow(const StepNeeds& needs) {
  return cache_->Reserve(needs.missing_pages, needs.missing_states) &&
         scratch_->GrowTo(needs.scratch_bytes) && parted_->GrowTo(needs.parted_bytes);
}

size_t StepMemory::Shortfall(const StepNeeds& needs) const {
  const auto lack = [&](const Region& region, size_t bytes) {
    return std::max(RoundUp(bytes, extent_), region.size()) - region.size();
  };
  const KvShape& shape = cache_->shape();
  const size_t states = cache_->live_states() + cache_->snapshots() + needs.missing_states;
  const size_t lacking =
      lack(*kv_, (cache_->used_pages() + needs.missing_pages) * shape.page_bytes()) +
      (states_ ? lack(*states_, states * shape.state_bytes()) : 0) +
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
