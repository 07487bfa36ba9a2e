#include "engine/runtime/step_memory.h"

#include <algorithm>
#include <tuple>

#include "base/sizes.h"

namespace spillway {
namespace {

// After a long prompt, its scratch goes back to the experts once this many steps have not used it.
constexpr int kStepsBeforeReturningScratch = 32;
// Offloaded experts fill the budget, so a snapshot that was always evicted before them would not
// outlast its own sequence's next page. So this many, enough for a few chats, go after the experts.
constexpr size_t kProtectedSnapshots = 8;

}  // namespace

absl::Status StepMemory::Init(const KvShape& shape, int slots, size_t prefix_cache_bytes) {
  const auto create = [this](Pool pool) { return Region::Create(device_, extent_, budget_, pool); };
  SPILLWAY_ASSIGN_OR_RETURN(kv_, create(Pool::kKv));
  SPILLWAY_ASSIGN_OR_RETURN(scratch_, create(Pool::kScratch));
  SPILLWAY_ASSIGN_OR_RETURN(residual_, create(Pool::kScratch));
  if (shape.state_bytes() == 0) {
    cache_ = std::make_unique<KvCache>(*kv_, shape, slots);
    prefixes_ = std::make_unique<RadixCache>(*cache_, device_, prefix_cache_bytes);
    return absl::OkStatus();
  }
  SPILLWAY_ASSIGN_OR_RETURN(states_, create(Pool::kStates));
  cache_ = std::make_unique<KvCache>(*kv_, shape, slots, states_.get());
  auto snapshots = std::make_unique<SnapshotCache>(*cache_, device_, prefix_cache_bytes,
                                                   [this] { MakeRoomForCopy(); });
  snapshots_ = snapshots.get();
  prefixes_ = std::move(snapshots);
  return absl::OkStatus();
}

MemoryUsage StepMemory::usage() const {
  // Sequences and prefixes share a region. Its last extent counts for the prefixes once no sequence
  // is left.
  const auto prefix_part = [this](size_t held, size_t live, size_t evictable, size_t each) {
    return std::min(held - std::min(held, RoundUp(live * each, extent_)),
                    RoundUp(evictable * each, extent_));
  };
  const KvShape& shape = cache_->shape();
  const CacheCounts counts = prefixes_->counts();
  const size_t pages = budget_.held(Pool::kKv);
  const size_t states = budget_.held(Pool::kStates);
  const size_t prefix =
      prefix_part(pages, counts.live_pages, counts.evictable_pages, shape.page_bytes()) +
      prefix_part(states, counts.live_states, counts.snapshots, shape.state_bytes());
  return {
      .budget = budget_.limit(),
      .weights = budget_.held(Pool::kWeights),
      .kv = pages + states - prefix,
      .prefix = prefix,
      .scratch = budget_.held(Pool::kScratch),
      .experts = experts_ != nullptr ? experts_->total_slot_bytes() : budget_.held(Pool::kExperts),
      .kv_growths = kv_->growths() + (states_ ? states_->growths() : 0),
      .scratch_growths = scratch_->growths() + residual_->growths()};
}

// A device that fails in here fails the next step too, which reports it.
bool StepMemory::Reserve(const StepNeeds& needs, bool idle) {
  if (idle && experts_ != nullptr) ReturnIdleScratch(needs);
  if (Grow(needs)) return true;
  if (needs.missing_states > 0) {
    snapshots_->EvictForStates(needs.missing_states, protected_snapshots());
    if (Grow(needs)) return true;
  }
  if (!idle) return false;
  refill_due_ = true;
  ShrinkScratch(needs);
  if (Grow(needs) || CompactAndGrow(needs)) return true;
  if (snapshots_ == nullptr) return EvictPages(needs) || EvictExperts(needs);

  // No snapshot is evicted if the step has to become smaller anyway. Each of the two regions may
  // free an extent more than its prefixes fill.
  const size_t expert_bytes = experts_ != nullptr ? experts_->total_slot_bytes() : 0;
  if (Shortfall(needs) > prefixes_->evictable_bytes() + 2 * extent_ + expert_bytes) return false;
  return EvictSnapshots(needs, protected_snapshots()) || EvictExperts(needs) ||
         EvictSnapshots(needs, 0) || EvictExperts(needs);
}

void StepMemory::MakeRoomForCopy() {
  // The caller can evict a snapshot for the copy if there are two, as it must keep the one it
  // copies.
  if (snapshots_->size() > std::max<size_t>(protected_snapshots(), 1)) return;
  const StepNeeds needs = {.missing_pages = 1, .missing_states = 1};
  refill_due_ = true;
  if (!CompactAndGrow(needs)) std::ignore = EvictExperts(needs);
}

bool StepMemory::CompactAndGrow(const StepNeeds& needs) {
  prefixes_->Compact(needs.missing_pages, needs.missing_states).IgnoreError();
  return Grow(needs);
}

bool StepMemory::EvictPages(const StepNeeds& needs) {
  // More than the shortfall is needed only if another process has taken memory.
  for (size_t bytes = std::max(Shortfall(needs), extent_); prefixes_->counts().evictable_pages > 0;
       bytes *= 2) {
    prefixes_->Evict(CeilDiv(bytes, cache_->shape().page_bytes()));
    if (CompactAndGrow(needs)) return true;
  }
  return false;
}

bool StepMemory::EvictSnapshots(const StepNeeds& needs, size_t kept) {
  while (snapshots_->size() > kept) {
    const size_t before = prefixes_->evictable_bytes();
    const size_t shortfall = Shortfall(needs);
    do {
      snapshots_->EvictSnapshot();
    } while (snapshots_->size() > kept &&
             before - prefixes_->evictable_bytes() + extent_ < shortfall);
    if (CompactAndGrow(needs)) return true;
  }
  return false;
}

bool StepMemory::EvictExperts(const StepNeeds& needs) {
  // Experts stay where they are if even all of them would not make enough room.
  if (experts_ == nullptr || Shortfall(needs) > experts_->total_slot_bytes()) return false;
  for (size_t bytes = std::max(Shortfall(needs), extent_); experts_->Shrink(bytes);
       bytes = std::max(bytes / 2, extent_)) {
    if (Grow(needs)) return true;
  }
  return false;
}

size_t StepMemory::protected_snapshots() const {
  return experts_ != nullptr ? kProtectedSnapshots : 0;
}

void StepMemory::Trim(size_t residual_bytes) {
  ShrinkScratch({.residual_bytes = residual_bytes});
  prefixes_->Compact().IgnoreError();
  RefillExperts();
}

bool StepMemory::Grow(const StepNeeds& needs) {
  return prefixes_->Reserve(needs.missing_pages, needs.missing_states) &&
         scratch_->GrowTo(needs.scratch_bytes) && residual_->GrowTo(needs.residual_bytes);
}

size_t StepMemory::Shortfall(const StepNeeds& needs) const {
  const auto lack = [&](const Region& region, size_t bytes) {
    return std::max(RoundUp(bytes, extent_), region.size()) - region.size();
  };
  const KvShape& shape = cache_->shape();
  const CacheCounts counts = prefixes_->counts();
  const size_t pages = counts.live_pages + counts.evictable_pages + needs.missing_pages;
  const size_t states = counts.live_states + counts.snapshots + needs.missing_states;
  const size_t lacking = lack(*kv_, pages * shape.page_bytes()) +
                         (states_ ? lack(*states_, states * shape.state_bytes()) : 0) +
                         lack(*scratch_, needs.scratch_bytes) +
                         lack(*residual_, needs.residual_bytes);
  return lacking - std::min(lacking, budget_.spare());
}

void StepMemory::ShrinkScratch(const StepNeeds& needs) {
  scratch_->ShrinkTo(needs.scratch_bytes);
  residual_->ShrinkTo(needs.residual_bytes);
}

void StepMemory::ReturnIdleScratch(const StepNeeds& needs) {
  // If scratch was shrunk to make room for a few pages, most of what it freed is still unused.
  const size_t unused = refill_due_ ? budget_.spare() : 0;
  const bool mostly_idle = scratch_->size() + residual_->size() + unused >
                           2 * (needs.scratch_bytes + needs.residual_bytes + 2 * extent_);
  steps_with_idle_scratch_ = mostly_idle ? steps_with_idle_scratch_ + 1 : 0;
  if (steps_with_idle_scratch_ < kStepsBeforeReturningScratch) return;
  ShrinkScratch(needs);
  RefillExperts();
}

void StepMemory::RefillExperts() {
  refill_due_ = false;
  if (experts_ != nullptr) experts_->Refill(budget_.spare() / extent_ * extent_);
}

}  // namespace spillway
