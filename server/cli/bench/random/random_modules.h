#pragma once

#include <string>
#include <vector>

#include "engine/quantize/output/safetensors_writer.h"
#include "server/cli/bench/random/random_shape.h"

namespace spillway {

using Shard = std::vector<TensorToWrite>;

// A norm's weights, and a matrix's scales, lie within these shares of their mean.
inline constexpr float kNormSpread = 0.2F;
inline constexpr float kScaleSpread = 0.25F;
// By how much those uneven factors raise the variance.
inline constexpr float kNormPower = 1 + kNormSpread * kNormSpread / 3;
inline constexpr float kScalePower = 1 + kScaleSpread * kScaleSpread / 3;

struct RandomLinear {
  std::string module;
  int outputs = 0;
  int inputs = 0;
  float gain = 1;          // of the output's deviation over the input's
  std::string input_name;  // act-order sorts by the input, so its readers share one permutation
};

// Plans the tensors of one module. Each depends only on the seed and its name.
class RandomModules {
 public:
  RandomModules(const RandomShape& shape, const RandomFormat& format, uint64_t seed)
      : shape_(shape), format_(format), seed_(seed) {}

  [[nodiscard]] TensorToWrite Uniform(const std::string& name, TensorShape shape, float min,
                                      float max) const;
  [[nodiscard]] TensorToWrite Centred(const std::string& name, TensorShape shape,
                                      float deviation) const;
  [[nodiscard]] TensorToWrite Norm(const std::string& name, int size, float mean = 1) const;
  // A matrix that only GGUF quantizes.
  [[nodiscard]] TensorToWrite Table(const std::string& name, int rows, int columns,
                                    float deviation) const;
  // In a model with experts, channel 0 of every token is 1.
  [[nodiscard]] TensorToWrite Embedding() const;
  // The weights come last if the format is by_rows(), and otherwise the scales do.
  void AddLinear(const RandomLinear& linear, Shard& shard) const;
  [[nodiscard]] const RandomFormat& format() const { return format_; }
  // A norm's weights are stored minus this.
  [[nodiscard]] float norm_centre() const { return shape_.hybrid() ? 1 : 0; }

 private:
  // Each adds all but the scales, and returns their shape.
  TensorShape AddGptq(const RandomLinear& linear, Shard& shard) const;
  TensorShape AddAwq(const RandomLinear& linear, Shard& shard) const;
  TensorShape AddHqq(const RandomLinear& linear, Shard& shard) const;

  void AddNvfp4(const RandomLinear& linear, float deviation, Shard& shard) const;
  void AddFp8(const RandomLinear& linear, float deviation, Shard& shard) const;

  RandomShape shape_;
  RandomFormat format_;
  uint64_t seed_;
};

}  // namespace spillway
