#pragma once

#include <span>
#include <vector>

#include "engine/runtime/engine.h"
#include "server/batcher/sequence.h"

namespace spillway {

// How sequences use the engine's prefix cache. If that is off, no call but Release does
// anything.
//
// With recurrent states, this also chooses the snapshots: at the boundaries that the request names,
// where the prompt leaves a cached one or one that waits for it, at the prompt's last page, and
// where the sequence stops.
class PrefixSharing {
 public:
  PrefixSharing(Engine& engine, bool enabled)
      : engine_(engine),
        cache_(enabled ? engine.prefix_cache() : nullptr),
        page_tokens_(cache_ != nullptr ? engine.limits().prefix_page_tokens : 0),
        snapshots_(page_tokens_ > 0 && engine.limits().has_states()) {}

  // For a sequence that has just got its slot.
  void Recall(Sequence& sequence);
  // For one that has been given more tokens.
  void Remember(Sequence& sequence);
  // Frees its slot in the engine.
  void Release(Sequence& sequence, bool preempted);
  // Tokens of a waiting sequence that will need no memory of their own.
  [[nodiscard]] int SharedTokens(const Sequence& sequence) const;

  // Prompts that arrive together, such as the n choices of a request, should compute what they
  // share once. So a round of admission names the sequences with a slot, oldest first, and asks of
  // each waiting one whether any named so far is about to compute its start.
  void BeginRound() { readers_.clear(); }
  void NoteAdmitted(Sequence& sequence);
  [[nodiscard]] bool ShouldWait(const Sequence& sequence);

 private:
  void PlanSnapshots(Sequence& sequence);
  static bool AskForSnapshot(Sequence& reader, std::span<const int32_t> wanted);

  Engine& engine_;
  PrefixCache* cache_;  // null if it is off
  int page_tokens_;
  bool snapshots_;
  std::vector<Sequence*> readers_;  // of their prompts
};

}  // namespace spillway
