#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "engine/experts/expert_layout.h"
#include "engine/weights/model_source.h"
#include "tests/unit/support/random.h"

namespace spillway {

// A model of nothing but tiny dense experts, all different. Every other layer of it has experts,
// and their records are of 1 to 3 `sizes`, the last twice the first.
class ToyExperts final : public ModelSource {
 public:
  ToyExperts(int layers, int experts, int slices, int seed = 0, int sizes = 2);

  [[nodiscard]] const ExpertLayout& layout() const { return layout_; }
  [[nodiscard]] bool Matches(RecordId record, const std::byte* bytes) const;
  // The record that has exactly these bytes, or -1.
  [[nodiscard]] RecordId Identify(const std::byte* bytes) const;
  [[nodiscard]] int reads() const { return reads_; }

  const ModelSpec& spec() const override { return spec_; }
  size_t EstimateBytes() const override { return 0; }
  absl::StatusOr<OuterWeights> ReadOuter() const override { return OuterWeights(); }
  absl::StatusOr<LayerWeights> ReadLayer(int) const override { return LayerWeights(); }
  ExpertEncoding EncodingOfExperts(int) const override { return {{16}, {16}}; }
  absl::StatusOr<ExpertWeights> ReadExpert(int layer, int expert) const override;
  std::string Fingerprint() const override { return "toy " + std::to_string(seed_); }

  // Runs on the loading threads, with the number of earlier reads.
  std::function<absl::Status(int)> before_read = [](int) { return absl::OkStatus(); };

 private:
  [[nodiscard]] ExpertWeights Weights(int model_layer, int expert) const;

  int seed_;
  ModelSpec spec_;
  ExpertLayout layout_;
  std::vector<std::vector<std::byte>> records_;
  mutable std::atomic<int> reads_ = 0;
};

// A router whose logits are noise for each token plus `skew` times a fixed bias for each expert.
class ToyRouter {
 public:
  ToyRouter(int layers, int experts, int top_k, float skew, uint64_t seed);

  // [rows][top_k]
  std::vector<int> Choose(int layer, int rows);
  // [experts]
  std::vector<int> Count(int layer, int rows);

 private:
  int experts_;
  int top_k_;
  Random random_;
  std::vector<float> biases_;
};

// A new empty folder, removed with all that it holds.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::vector<std::string> Names() const;

 private:
  std::filesystem::path path_;
};

}  // namespace spillway
