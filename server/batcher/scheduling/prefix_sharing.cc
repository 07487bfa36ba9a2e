#include "server/batcher/scheduling/prefix_sharing.h"

#include <algorithm>
#include <utility>

namespace spillway {
namespace {

// Recomputing fewer pages than this is faster than waiting a step for them.
constexpr int kPagesWorthWaitingFor = 2;
// Short prompts are prefilled first. One that waited for a much longer one would lose that lead.
constexpr size_t kMaxLengthRatio = 2;

}  // namespace

void PrefixSharing::MatchPrefix(Sequence& sequence) {
  if (page_tokens_ > 0)
    sequence.SetComputed(
        cache_->MatchPrefix(sequence.slot, sequence.cacheable_ids(), sequence.prefix_scope()));
  if (snapshots_) PlanSnapshots(sequence);
}

void PrefixSharing::PlanSnapshots(Sequence& sequence) {
  const std::span<const int32_t> tokens = sequence.cacheable_ids();
  const int matched = sequence.computed_tokens();
  std::vector<int> wanted = sequence.reuse().boundaries;
  for (const int boundary : wanted) {
    // A long run of tool calls hits only its latest snapshot, but must not lose earlier ones.
    if (boundary > 0 && boundary < matched)
      cache_->TouchSnapshot(tokens.first(boundary), sequence.prefix_scope());
  }
  wanted.push_back(cache_->CommonPrefixLength(tokens, sequence.prefix_scope()));
  wanted.push_back(sequence.prompt_size() - 1);
  // Of two that are close together the earlier is taken, since it serves for both.
  std::ranges::sort(wanted);
  sequence.snapshot_plan.Begin(matched, page_tokens_);
  for (const int position : wanted) {
    sequence.snapshot_plan.Request(std::min(position, static_cast<int>(tokens.size())), matched);
  }
}

void PrefixSharing::InsertPrefix(Sequence& sequence) {
  if (page_tokens_ == 0) return;
  const std::span<const int32_t> tokens = sequence.cacheable_ids();
  cache_->InsertPrefix(sequence.slot,
                       tokens.first(std::min<size_t>(tokens.size(), sequence.computed_tokens())));
  if (sequence.computed_tokens() != sequence.snapshot_plan.next()) return;
  sequence.snapshot_plan.MarkTaken();
  cache_->CopyToSnapshot(sequence.slot, sequence.computed_ids());
}

void PrefixSharing::Release(Sequence& sequence, bool preempted) {
  InsertPrefix(sequence);
  const std::span<const int32_t> computed = sequence.computed_ids();
  // A prompt that was cancelled half-way is often sent again.
  const bool may_return =
      preempted || sequence.reuse().output || sequence.computed_tokens() < sequence.prompt_size();
  if (snapshots_ && may_return && !computed.empty() &&
      sequence.snapshot_plan.WorthKeeping(sequence.computed_tokens())) {
    cache_->MoveToSnapshot(sequence.slot, computed);
  }
  engine_.Release(sequence.slot);
}

int PrefixSharing::SharedTokens(const Sequence& sequence) const {
  return page_tokens_ > 0 ? cache_->SharedTokens(sequence.cacheable_ids(), sequence.prefix_scope())
                          : 0;
}

void PrefixSharing::NoteRunning(Sequence& sequence) {
  if (page_tokens_ == 0 || !sequence.runnable()) return;
  if (sequence.ready_tokens() > page_tokens_ ||
      sequence.snapshot_plan.next() != SnapshotPlan::kNone) {
    prefilling_.push_back(&sequence);
  }
}

bool PrefixSharing::ShouldWait(const Sequence& sequence) {
  const std::span<const int32_t> wanted = sequence.cacheable_ids();
  return std::ranges::any_of(prefilling_, [&](Sequence* running) {
    // It may have been preempted since it was noted.
    if (!running->runnable() || running->prefix_scope() != sequence.prefix_scope()) return false;
    if (snapshots_) return AskForSnapshot(*running, wanted);
    const std::span<const int32_t> offered = running->cacheable_ids();
    const size_t done =
        static_cast<size_t>(running->computed_tokens() / page_tokens_) * page_tokens_;
    const size_t next = static_cast<size_t>(kPagesWorthWaitingFor) * page_tokens_;
    // The short comparison comes first, since it nearly always decides.
    return done + next <= std::min(wanted.size(), offered.size()) &&
           offered.size() - done <= kMaxLengthRatio * (wanted.size() - done) &&
           std::ranges::equal(wanted.subspan(done, next), offered.subspan(done, next)) &&
           std::ranges::equal(wanted.first(done), offered.first(done));
  });
}

// Returns true if `running` is going to leave a snapshot from which `wanted` can continue.
bool PrefixSharing::AskForSnapshot(Sequence& running, std::span<const int32_t> wanted) {
  const std::span<const int32_t> offered = running.cacheable_ids();
  const size_t done = running.computed_tokens();
  if (done >= std::min(wanted.size(), offered.size()) ||
      offered.size() - done > kMaxLengthRatio * (wanted.size() - done)) {
    return false;
  }
  const auto divergence = std::ranges::mismatch(wanted.subspan(done), offered.subspan(done)).in1;
  const int shared = static_cast<int>(divergence - wanted.begin());
  if (std::cmp_equal(shared, done) ||
      !std::ranges::equal(wanted.first(done), offered.first(done))) {
    return false;
  }
  return running.snapshot_plan.Request(shared, running.committed_tokens()) ||
         running.snapshot_plan.next() <= shared;
}

}  // namespace spillway
