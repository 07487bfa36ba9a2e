#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

namespace spillway {

// Passes one sequence's drawn tokens to a grammar, and the grammar's token masks back. The batcher
// never blocks on it: a sequence whose mask is late is left out of steps until the mask comes.
class TokenConstraint {
 public:
  // `on_token` is given each drawn token but the last, in order. It runs on the engine thread with
  // no lock held, and must take next to no time. It is destroyed when the sequence ends, so it may
  // own whatever owns the constraint.
  explicit TokenConstraint(std::function<void(int32_t)> on_token)
      : on_token_(std::move(on_token)) {}

  // Sets the mask for the next draw: once for the first token, and once after each `on_token`.
  // Bit t % 32 of word t / 32 allows token t, and the words cover the engine's vocabulary. An empty
  // mask allows everything. Safe on any thread, also after the sequence has ended.
  void SetMask(std::span<const uint32_t> mask);
  // Promises that the masks of the first `count` output tokens allow everything, so that their
  // draws do not wait. The masks must still be set, and the count must never shrink.
  void SetFreeDraws(int count) { free_draws_ = count; }

  // The batcher calls the rest. The mask for output token i has the stamp i + 1.
  [[nodiscard]] int masks_given() const { return masks_given_; }
  [[nodiscard]] int free_draws() const { return free_draws_; }
  // `wake` runs inside each later SetMask.
  void WakeOnMask(std::function<void()> wake);
  // Writes the latest mask and all later ones to `target` for SampleRow. An empty one stops that.
  void WriteTo(std::span<uint32_t> target);
  void AcceptToken(int32_t token) const { on_token_(token); }
  void Close();

 private:
  void WriteLocked(int stamp);

  std::function<void(int32_t)> on_token_;  // only the batcher touches it
  std::atomic<int> masks_given_ = 0;
  std::atomic<int> free_draws_ = 0;

  std::mutex mutex_;
  std::vector<uint32_t> mask_;
  std::span<uint32_t> target_;
  std::function<void()> wake_;
};

}  // namespace spillway
