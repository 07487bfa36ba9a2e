#pragma once

#include <span>
#include <string>

#include "engine/weights/model_source.h"

namespace spillway {

enum class ToyEncoding : uint8_t {
  kDense,
  kPlainOrder,
  kSharedOrders,    // act-order as GPTQ leaves it: matrices with one input have one order
  kSeparateOrders,  // nothing can be fused
  kOutputGroups,    // groups span outputs, and only `down` has an order, which cannot be folded
  kBlocks,  // a tied embedding in blocks, values unlike queries and keys, and experts of two sizes
};

struct ToyOptions {
  std::string name;
  ToyEncoding encoding = ToyEncoding::kSharedOrders;
  bool like_gpt2 = false;  // layer norms, learned positions, no gate, a tied head
  int window = 0;
  float ffn_gain = 1;  // multiplies the hidden activations, and `down` divides by it
  // In both layers, the second with a shared expert. Every token chooses all but one, so a choice
  // that rounding flips has little weight.
  int experts = 0;
};

// A small random model in memory, and its forward pass written out plainly.
class ToyModel final : public ModelSource {
 public:
  explicit ToyModel(const ToyOptions& options);

  [[nodiscard]] const ModelSpec& spec() const override { return spec_; }
  [[nodiscard]] size_t EstimateBytes() const override { return 1; }
  [[nodiscard]] absl::StatusOr<OuterWeights> ReadOuter() const override { return outer_; }
  [[nodiscard]] absl::StatusOr<LayerWeights> ReadLayer(int index) const override {
    return layers_[index];
  }

  [[nodiscard]] ExpertEncoding EncodingOfExperts(int layer) const override;
  [[nodiscard]] absl::StatusOr<ExpertWeights> ReadExpert(int layer, int expert) const override {
    return experts_[layer][expert];
  }
  [[nodiscard]] std::string Fingerprint() const override { return options_.name; }

  // Entry [p][t] is the log-probability that token t follows tokens[0..p].
  [[nodiscard]] std::vector<std::vector<double>> Logprobs(std::span<const int32_t> tokens) const;

 private:
  ToyOptions options_;
  ModelSpec spec_;
  OuterWeights outer_;
  std::vector<LayerWeights> layers_;
  std::vector<std::vector<ExpertWeights>> experts_;
};

}  // namespace spillway
