#pragma once

#include <span>
#include <vector>

#include "engine/runtime/engine.h"
#include "server/batcher/sequence/sequence.h"

namespace spillway {

// Connects sequences to the engine's prefix cache. If that is off, only Release does anything.
//
// With recurrent states it also chooses where snapshots are taken: at the boundaries that the
// request names, where the prompt diverges from a cached one or from one that waits for it, at the
// prompt's last page, and where the sequence stops.
class PrefixSharing {
 public:
  PrefixSharing(Engine& engine, bool enabled)
      : engine_(engine),
        cache_(enabled ? engine.prefix_cache() : nullptr),
        page_tokens_(cache_ != nullptr ? engine.limits().prefix_page_tokens : 0),
        snapshots_(page_tokens_ > 0 && engine.limits().has_states()) {}

  // Call this when the sequence has got its slot.
  void MatchPrefix(Sequence& sequence);
  // Call this after each of its steps is submitted.
  void InsertPrefix(Sequence& sequence);
  // Caches what the sequence leaves, and releases its slot in the engine.
  void Release(Sequence& sequence, bool preempted);
  // Counts the tokens of a waiting sequence that will need no memory of their own.
  [[nodiscard]] int SharedTokens(const Sequence& sequence) const;

  // Prompts that arrive together, such as the n choices of a request, should compute what they
  // share once. So a round of admission notes the running sequences, oldest first, and asks of each
  // waiting one whether any noted so far is about to compute its prefix.
  void BeginRound() { prefilling_.clear(); }
  void NoteRunning(Sequence& sequence);
  [[nodiscard]] bool ShouldWait(const Sequence& sequence);

 private:
  void PlanSnapshots(Sequence& sequence);
  static bool AskForSnapshot(Sequence& running, std::span<const int32_t> wanted);

  Engine& engine_;
  PrefixCache* cache_;  // null if it is off
  int page_tokens_;
  bool snapshots_;
  std::vector<Sequence*> prefilling_;
};

}  // namespace spillway
