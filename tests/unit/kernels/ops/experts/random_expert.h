#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/experts/expert_packer.h"
#include "engine/formats/block_types.h"
#include "tests/unit/support/random.h"

namespace spillway {

struct WeightKind {
  int bits = 4;
  int group_size = 128;
  GroupAxis axis = GroupAxis::kInputs;
  bool act_order = false;
  std::optional<DType> dense;
  const BlockType* block = nullptr;
};

// One of kBlockTypes.
WeightKind BlockKind(std::string_view name);

struct ExpertShape {
  int hidden = 256;
  int width = 128;
  int slices = 1;
  WeightKind gate;
  std::optional<WeightKind> up;  // like gate by default
  WeightKind down;
  // Small integers times powers of two, which no record rounds, so one wrong code shows.
  bool exact = true;
  float gain = 1;  // of gate and up
};

std::string Describe(const ExpertShape& shape);

// Without `may_reorder`, act-order matrices are in their natural order.
ExpertWeights RandomExpert(const ExpertShape& shape, bool may_reorder, Random& random);

ExpertFormat FormatOf(const ExpertShape& shape);

// The channels of each slice in turn, without padding.
std::vector<int32_t> ChannelsOf(const ExpertWeights& weights, const ExpertFormat& format);

// All slices, one after the other, packed over bytes that read as NaN.
std::vector<std::byte> Packed(const ExpertWeights& weights, const ExpertFormat& format);

// [outputs][inputs], by DecodeRow.
std::vector<float> Decoded(const Matrix& matrix);

// A model of which only the shapes exist.
class ShapesOnly final : public ModelSource {
 public:
  // A layer without an encoding has no experts.
  ShapesOnly(int hidden, ExpertSpec experts, std::vector<std::optional<ExpertEncoding>> layers);

  [[nodiscard]] const ModelSpec& spec() const override { return spec_; }
  [[nodiscard]] ExpertEncoding EncodingOfExperts(int layer) const override {
    return layers_.at(layer).value();
  }
  [[nodiscard]] size_t EstimateBytes() const override { return 0; }
  [[nodiscard]] std::string Fingerprint() const override { return "shapes"; }
  [[nodiscard]] absl::StatusOr<OuterWeights> ReadOuter() const override { return Absent(); }
  [[nodiscard]] absl::StatusOr<LayerWeights> ReadLayer(int /*index*/) const override {
    return Absent();
  }
  [[nodiscard]] absl::StatusOr<ExpertWeights> ReadExpert(int /*layer*/,
                                                         int /*expert*/) const override {
    return Absent();
  }

 private:
  static absl::Status Absent() { return absl::NotFoundError("no weights"); }

  ModelSpec spec_;
  std::vector<std::optional<ExpertEncoding>> layers_;
};

}  // namespace spillway
