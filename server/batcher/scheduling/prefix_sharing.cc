#include "server/batcher/scheduling/prefix_sharing.h"

#include <algorithm>
#include <utility>

namespace spillway {
namespace {

// Fewer are computed again in less time than waiting a step for them takes.
constexpr int kPagesWorthWaitingFor = 2;
// Short prompts are read first. One that waited for a much longer one would lose that place.
constexpr size_t kMostTimesLonger = 2;

}  // namespace

void PrefixSharing::Recall(Sequence& sequence) {
  if (page_tokens_ > 0)
    sequence.Skip(
        cache_->MatchPrefix(sequence.slot, sequence.shareable_tokens(), sequence.prefix_scope()));
  if (snapshots_) PlanSnapshots(sequence);
}

void PrefixSharing::PlanSnapshots(Sequence& sequence) {
  const std::span<const int32_t> tokens = sequence.shareable_tokens();
  const int recalled = sequence.cached_tokens();
  std::vector<int> wanted = sequence.reuse().boundaries;
  for (const int boundary : wanted) {
    // A long run of tool calls only ever hits its latest snapshot, and must not lose these.
    if (boundary > 0 && boundary < recalled)
      cache_->TouchSnapshot(tokens.first(boundary), sequence.prefix_scope());
  }
  wanted.push_back(cache_->CommonPrefixLength(tokens, sequence.prefix_scope()));
  wanted.push_back(sequence.prompt_size() - 1);
  // Of two that are close together the earlier is taken, since it serves for both.
  std::ranges::sort(wanted);
  sequence.marks.Begin(recalled, page_tokens_);
  for (const int position : wanted) {
    sequence.marks.Want(std::min(position, static_cast<int>(tokens.size())), recalled);
  }
}

void PrefixSharing::Remember(Sequence& sequence) {
  if (page_tokens_ == 0) return;
  const std::span<const int32_t> tokens = sequence.shareable_tokens();
  cache_->InsertPrefix(sequence.slot,
                       tokens.first(std::min<size_t>(tokens.size(), sequence.cached_tokens())));
  if (sequence.cached_tokens() != sequence.marks.next()) return;
  sequence.marks.PassNext();
  cache_->CopyToSnapshot(sequence.slot, sequence.fed_tokens());
}

void PrefixSharing::Release(Sequence& sequence, bool preempted) {
  Remember(sequence);
  const std::span<const int32_t> fed = sequence.fed_tokens();
  // A prompt that was given up half-way is often sent again.
  const bool may_return =
      preempted || sequence.reuse().output || sequence.cached_tokens() < sequence.prompt_size();
  if (snapshots_ && may_return && !fed.empty() &&
      sequence.marks.WorthKeeping(sequence.cached_tokens())) {
    cache_->MoveToSnapshot(sequence.slot, fed);
  }
  engine_.Release(sequence.slot);
}

int PrefixSharing::SharedTokens(const Sequence& sequence) const {
  return page_tokens_ > 0
             ? cache_->SharedTokens(sequence.shareable_tokens(), sequence.prefix_scope())
             : 0;
}

void PrefixSharing::NoteAdmitted(Sequence& sequence) {
  if (page_tokens_ == 0 || !sequence.runnable()) return;
  if (sequence.ready_tokens() > page_tokens_ || sequence.marks.next() != SnapshotMarks::kNone) {
    readers_.push_back(&sequence);
  }
}

bool PrefixSharing::ShouldWait(const Sequence& sequence) {
  const std::span<const int32_t> wanted = sequence.shareable_tokens();
  return std::ranges::any_of(readers_, [&](Sequence* reader) {
    // It may have been preempted since it was named.
    if (!reader->runnable() || reader->prefix_scope() != sequence.prefix_scope()) return false;
    if (snapshots_) return AskForSnapshot(*reader, wanted);
    const std::span<const int32_t> offered = reader->shareable_tokens();
    const size_t done = static_cast<size_t>(reader->cached_tokens() / page_tokens_) * page_tokens_;
    const size_t next = static_cast<size_t>(kPagesWorthWaitingFor) * page_tokens_;
    // The short comparison comes first, since it nearly always decides.
    return done + next <= std::min(wanted.size(), offered.size()) &&
           offered.size() - done <= kMostTimesLonger * (wanted.size() - done) &&
           std::ranges::equal(wanted.subspan(done, next), offered.subspan(done, next)) &&
           std::ranges::equal(wanted.first(done), offered.first(done));
  });
}

// True if the reader is going to leave a snapshot from which `wanted` can go on.
bool PrefixSharing::AskForSnapshot(Sequence& reader, std::span<const int32_t> wanted) {
  const std::span<const int32_t> offered = reader.shareable_tokens();
  const size_t done = reader.cached_tokens();
  if (done >= std::min(wanted.size(), offered.size()) ||
      offered.size() - done > kMostTimesLonger * (wanted.size() - done)) {
    return false;
  }
  const auto parting = std::ranges::mismatch(wanted.subspan(done), offered.subspan(done)).in1;
  const int shared = static_cast<int>(parting - wanted.begin());
  if (std::cmp_equal(shared, done) ||
      !std::ranges::equal(wanted.first(done), offered.first(done))) {
    return false;
  }
  return reader.marks.Want(shared, reader.committed_tokens()) || reader.marks.next() <= shared;
}

}  // namespace spillway
