#pragma once

#include <span>
#include <vector>

namespace spillway {

// Which experts are worth keeping. It is a pure function of the routing that it has seen.
// Experts are numbered layer * experts + expert.
class ExpertPolicy {
 public:
  ExpertPolicy(int layers, int experts);

  // In one step, counts[e] of `rows` tokens chose expert e. A step weighs the same however many
  // rows it has, so a long prompt does not outweigh what is being decoded.
  void Observe(int layer, std::span<const int> counts, int rows);

  // Higher is likelier to be needed soon.
  [[nodiscard]] float Score(int expert) const { return scores_[expert]; }
  [[nodiscard]] bool ShouldReplace(int resident, int candidate) const;

 private:
  int experts_;
  std::vector<float> scores_;
};

}  // namespace spillway
