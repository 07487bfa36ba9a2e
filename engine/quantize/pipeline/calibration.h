#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/thread_pool.h"
#include "engine/quantize/methods/input_statistics.h"
#include "engine/quantize/pipeline/stage_progress.h"
#include "engine/runtime/block_runner.h"

namespace spillway {

// A token that a block reads, and the share of the block's output that it takes.
struct WeightedToken {
  size_t index = 0;
  float weight = 1;
};
using TokenList = std::vector<WeightedToken>;

struct BlockStatistics {
  InputStatistics input;
  std::optional<InputStatistics> inner;  // a router has none
};

// Holds the residual of every calibration token in host memory, and advances it through the model.
// A block is passed as a layer that has only that block's weights.
class Calibration {
 public:
  // The references must outlive it.
  Calibration(const ModelSpec& spec, Device& device, ThreadPool& pool,
              const StageProgress& progress)
      : spec_(spec), device_(device), pool_(pool), progress_(progress) {}

  absl::Status Embed(const StoredModel& model, const TokenWindows& windows);
  void StartLayer(int index) { layer_ = index; }
  [[nodiscard]] const TokenList& all_tokens() const { return all_tokens_; }

  // Between these calls, every block reads the residual as it was before any of them added to it.
  void StartParallelBlocks() { frozen_ = residual_; }
  void EndParallelBlocks() { frozen_.clear(); }

  // Observe gathers a block's input statistics, and Apply adds its output to the residual. For a
  // mixer, `tokens` must be all_tokens().
  absl::StatusOr<BlockStatistics> Observe(BlockKind kind, const StoredLayer& block,
                                          const TokenList& tokens);
  absl::Status Apply(BlockKind kind, const StoredLayer& block, const TokenList& tokens);

  // These return the tokens of each routed expert, and those of the shared expert.
  absl::StatusOr<std::vector<TokenList>> Route(const StoredLayer& layer);
  absl::StatusOr<TokenList> RouteToShared(const StoredLayer& layer);

 private:
  using OutputCallback = std::function<void(const WeightedToken& token, const float* output)>;

  // With an observer, `take` is not called. Otherwise it runs on several threads.
  absl::Status Run(BlockKind kind, const StoredLayer& block, const TokenList& tokens,
                   const BlockObserver* observer, const OutputCallback& take);

  const ModelSpec& spec_;
  Device& device_;
  ThreadPool& pool_;
  const StageProgress& progress_;
  std::unique_ptr<BlockRunner> runner_;
  std::vector<size_t> window_sizes_;
  TokenList all_tokens_;
  std::vector<float> residual_;  // [tokens][hidden_size]
  std::vector<float> frozen_;
  int layer_ = 0;
};

}  // namespace spillway
