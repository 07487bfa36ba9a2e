#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace spillway {

// Decides which experts are worth caching, from nothing but the routing that it has seen.
// Experts are numbered layer * experts + expert. One thread uses it.
//
// A score blends a short and a long average of the share of tokens that chose the expert. Each
// layer ages by its own visits, so a layer does not look colder just before its turn. The policy
// also measures how well scores predict the next step, and evicts nothing if they are only noise.
class ExpertPolicy {
 public:
  ExpertPolicy(int layers, int experts);

  // In one step, counts[e] of `rows` tokens chose expert e. A step weighs the same however many
  // rows it has, so a long prompt does not outweigh what is being decoded.
  void Observe(int layer, std::span<const int> counts, int rows);

  // Higher is likelier to be needed soon. A layer's scores average 1.
  [[nodiscard]] float Score(int expert) const { return scores_[expert]; }
  [[nodiscard]] bool ShouldReplace(int resident, int candidate) const;

  [[nodiscard]] int layers() const { return static_cast<int>(visits_.size()); }
  // A layer's scores change only when this does.
  [[nodiscard]] uint64_t visits(int layer) const { return visits_[layer]; }
  [[nodiscard]] uint64_t total_visits() const { return total_visits_; }

 private:
  int experts_;
  std::vector<float> recency_;
  std::vector<float> frequency_;
  std::vector<float> scores_;
  std::vector<uint64_t> visits_;
  uint64_t total_visits_ = 0;

  // A running regression of each step's shares on the scores before it. Its slope, trust_, is 0 if
  // the scores predict nothing.
  double covariance_ = 0;
  double variance_ = 0;
  float trust_ = 1;
};

}  // namespace spillway
