#include "server/batcher/prefix_sharing.h"

#include <algorithm>

namespace spillway {
namespace {

// Fewer are computed again in less time than waiting a step for them takes.
constexpr int kPagesWorthWaitingFor = 2;
// Short prompts are read first. One that waited for a much longer one would lose that place.
constexpr size_t kMostTimesLonger = 2;

}  // namespace

void PrefixSharing::Recall(Sequence& sequence) {
  if (page_tokens_ > 0) sequence.Skip(engine_.Recall(sequence.slot, sequence.shareable_tokens()));
}

void PrefixSharing::Remember(const Sequence& sequence) {
  if (page_tokens_ == 0) return;
  const std::span<const int32_t> tokens = sequence.shareable_tokens();
  engine_.Remember(sequence.slot,
                   tokens.first(std::min<size_t>(tokens.size(), sequence.cached_tokens())));
}

int PrefixSharing::SharedTokens(const Sequence& sequence) const {
  return page_tokens_ > 0 ? engine_.SharedTokens(sequence.shareable_tokens()) : 0;
}

void PrefixSharing::NoteAdmitted(const Sequence& sequence) {
  if (page_tokens_ > 0 && sequence.runnable() && sequence.ready_tokens() > page_tokens_) {
    readers_.push_back(&sequence);
  }
}

bool PrefixSharing::ShouldWait(const Sequence& sequence) const {
  const std::span<const int32_t> wanted = sequence.shareable_tokens();
  return std::ranges::any_of(readers_, [&](const Sequence* reader) {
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

}  // namespace spillway
