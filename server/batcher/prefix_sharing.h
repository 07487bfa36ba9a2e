#pragma once

#include <vector>

#include "engine/runtime/engine.h"
#include "server/batcher/sequence.h"

namespace spillway {

// How sequences use the engine's prefix cache. If that is off, no call does anything.
class PrefixSharing {
 public:
  PrefixSharing(Engine& engine, bool enabled)
      : engine_(engine), page_tokens_(enabled ? engine.limits().prefix_page_tokens : 0) {}

  // For a sequence that has just got its slot.
  void Recall(Sequence& sequence);
  // For one that has been given more tokens, or is about to lose its slot.
  void Remember(const Sequence& sequence);
  // Tokens of a waiting sequence that will need no memory of their own.
  [[nodiscard]] int SharedTokens(const Sequence& sequence) const;

  // Prompts that arrive together, such as the n choices of a request, should compute what they
  // share once. So a round of admission names the sequences with a slot, oldest first, and asks of
  // each waiting one whether any named so far is about to compute its start.
  void BeginRound() { readers_.clear(); }
  void NoteAdmitted(const Sequence& sequence);
  [[nodiscard]] bool ShouldWait(const Sequence& sequence) const;

 private:
  Engine& engine_;
  int page_tokens_;
  std::vector<const Sequence*> readers_;  // of their prompts
};

}  // namespace spillway
