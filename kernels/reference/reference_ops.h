#pragma once

// The definition of each op, in the plainest code. All pointers are host memory.

#include <span>
#include <vector>

#include "kernels/api/device.h"

namespace spillway::reference {

// Every weight as a float, with columns in the order in which inputs arrive.
class DecodedMatrix final : public DeviceMatrix {
 public:
  DecodedMatrix(const Matrix& matrix, const UploadOptions& options);

  [[nodiscard]] size_t bytes() const override { return weights_.size() * sizeof(float); }
  [[nodiscard]] std::span<const float> row(int output) const;

 private:
  std::vector<float> weights_;
};

void Embed(const EmbedOp& op);
void Norm(const NormOp& op);
void MatMul(const MatMulOp& op);
void Gate(const GateOp& op);
void RopeKv(const RopeKvOp& op);
void Attention(const AttentionOp& op);
void StripGates(const StripGatesOp& op);
void ApplyGates(const ApplyGatesOp& op);
void DeltaNet(const DeltaNetOp& op);
void Sample(const SampleOp& op);
void Route(const RouteOp& op);
void Experts(const ExpertsOp& op);
void Combine(const CombineOp& op);

// Writes the rest of a RouteOp's outputs once its choices are made: places, jobs and the host's
// copies.
void PublishChoices(const RouteOp& op);

// One weight of a matrix in host memory. `place` counts the inputs in their stored order.
float TiledWeight(const TiledMatrix& matrix, const std::byte* strips, int row, int place);

// The chance that SampleOp draws each token for one row of finite logits.
std::vector<double> TokenProbabilities(std::span<const float> logits, const SampleRow& settings,
                                       const TokenAdjustment* adjustments,
                                       const int32_t* slot_tokens);

}  // namespace spillway::reference
