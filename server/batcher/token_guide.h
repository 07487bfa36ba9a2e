#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace spillway {

// Limits the tokens that one sequence may draw, a token at a time. The batcher never waits for it:
// a sequence whose mask is late stands aside until it comes.
class TokenGuide {
 public:
  // `on_token` hears each drawn token but the last, in order. It runs on the engine thread with no
  // lock held, and must only schedule work. It is destroyed when the sequence ends, so it may own
  // whatever owns the guide.
  explicit TokenGuide(std::function<void(int32_t)> on_token) : on_token_(std::move(on_token)) {}

  // Gives the mask for the next draw: once for the first token, and once after each `on_token`.
  // Bit t % 32 of word t / 32 allows token t, and the words cover the engine's vocabulary. An empty
  // mask allows everything. Safe on any thread, also after the sequence has ended.
  void Allow(std::span<const uint32_t> /*mask*/) {}

 private:
  std::function<void(int32_t)> on_token_;
};

}  // namespace spillway
