#pragma once

#include <functional>
#include <memory>

#include "engine/runtime/forward_pass.h"

namespace spillway {

// A norm of the residual and the matmuls after it: half a layer, or less.
enum class BlockKind : uint8_t { kMixer, kFeedForward, kRouter };

// Both get device memory, which the next queued op may overwrite.
struct BlockObserver {
  std::function<void(const Rows& normed, int rows)> input;
  std::function<void(const Rows& inner, int rows)> inner;  // what the last matmul would read
};

// Runs the decoder's own ops for one block at a time, so that calibration needs no more of a model
// on the device than that. A device without the memory is ResourceExhausted.
class BlockRunner {
 public:
  static constexpr int kMaxRows = 2048;

  // `device` must outlive it.
  static absl::StatusOr<std::unique_ptr<BlockRunner>> Create(Device& device, const ModelSpec& spec);
  BlockRunner(Device& device, const ModelSpec& spec);
  ~BlockRunner();

  // `weights` holds only the block, which belongs to that layer.
  absl::Status Load(BlockKind kind, int layer, const LayerWeights& weights);
  void Unload();

  // Host memory for kMaxRows rows of the residual, and for the block's output.
  [[nodiscard]] float* input() const { return reinterpret_cast<float*>(input_.get()); }
  [[nodiscard]] const float* output() const { return reinterpret_cast<float*>(output_.get()); }
  [[nodiscard]] int output_width() const;

  // For a mixer, the rows continue the sequence of the calls before, unless `first_position` is 0.
  // With an observer there is no output. The work is done on return.
  absl::Status Run(int first_position, int rows, const BlockObserver* observer);

 private:
  absl::Status Allocate();
  void QueueObserved(const ForwardPass& pass, const BlockObserver& observer) const;
  void QueueOutput(const ForwardPass& pass, float* output) const;

  Device& device_;
  std::vector<LayerSpec> layers_;
  ModelSpec spec_;  // with the loaded layer alone
  BlockKind kind_ = BlockKind::kMixer;
  DeviceWeights weights_;
  Budget budget_;
  std::unique_ptr<Region> kv_;
  std::unique_ptr<Region> states_;
  std::unique_ptr<Region> scratch_;
  std::unique_ptr<KvCache> cache_;
  std::unique_ptr<ScratchPlanner> planner_;
  Buffer input_;
  Buffer output_;
  Buffer step_inputs_;
};

}  // namespace spillway
