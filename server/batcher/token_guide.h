#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <mutex>
#include <span>
#include <vector>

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
  void Allow(std::span<const uint32_t> mask);

  // For the batcher. The mask for output token i bears the stamp i + 1.
  [[nodiscard]] int masks_given() const { return masks_given_; }
  // `wake` runs inside each later Allow.
  void WakeOnMask(std::function<void()> wake);
  // Writes the latest mask and all later ones there, as SampleRow reads them. Empty stops that.
  void WriteTo(std::span<uint32_t> target);
  void Tell(int32_t token) const { on_token_(token); }
  void Close();

 private:
  void WriteLocked(int stamp);

  std::function<void(int32_t)> on_token_;  // only the batcher touches it
  std::atomic<int> masks_given_ = 0;

  std::mutex mutex_;
  std::vector<uint32_t> mask_;
  std::span<uint32_t> target_;
  std::function<void()> wake_;
};

}  // namespace spillway
