#include "engine/models/checkpoint_source.h"

#include <utility>

#include "engine/weights/expert_encoding.h"

namespace spillway {
namespace {

class CheckpointSource final : public ModelSource {
 public:
  CheckpointSource(std::shared_ptr<const StoredCheckpoint> checkpoint, std::string fingerprint)
      : checkpoint_(std::move(checkpoint)),
        spec_(checkpoint_->architecture.spec),
        stored_(checkpoint_->model),
        fingerprint_(std::move(fingerprint)) {}

  [[nodiscard]] const ModelSpec& spec() const override { return spec_; }
  [[nodiscard]] size_t EstimateBytes() const override { return stored_.device_bytes; }
  [[nodiscard]] std::string Fingerprint() const override { return fingerprint_; }
  [[nodiscard]] WatchedFiles files() const override { return checkpoint_->files; }

  [[nodiscard]] absl::StatusOr<OuterWeights> ReadOuter() const override {
    return ReadStoredOuter(stored_);
  }

  [[nodiscard]] absl::StatusOr<LayerWeights> ReadLayer(int index) const override {
    return ReadStoredLayer(stored_.layers.at(index));
  }

  [[nodiscard]] ExpertEncoding EncodingOfExperts(int layer) const override {
    return CommonEncoding(stored_.layers.at(layer).experts);
  }

  [[nodiscard]] absl::StatusOr<ExpertWeights> ReadExpert(int layer, int expert) const override {
    const StoredExpert& stored = stored_.layers.at(layer).experts.at(expert);
    ExpertWeights weights;
    SPILLWAY_ASSIGN_OR_RETURN(weights.gate, stored.gate.read());
    SPILLWAY_ASSIGN_OR_RETURN(weights.up, stored.up.read());
    SPILLWAY_ASSIGN_OR_RETURN(weights.down, stored.down.read());
    return weights;
  }

 private:
  std::shared_ptr<const StoredCheckpoint> checkpoint_;
  const ModelSpec& spec_;
  const StoredModel& stored_;
  std::string fingerprint_;
};

}  // namespace

std::unique_ptr<ModelSource> MakeCheckpointSource(
    std::shared_ptr<const StoredCheckpoint> checkpoint, std::string fingerprint) {
  return std::make_unique<CheckpointSource>(std::move(checkpoint), std::move(fingerprint));
}

}  // namespace spillway
