#include <algorithm>
#include <array>
#include <cmath>

#include "engine/formats/gptq/gptq.h"
#include "engine/formats/repacking.h"

namespace spillway {
namespace {

constexpr std::array kZeroRules = {GptqZeros::kFieldMinusOne, GptqZeros::kWordMinusOnes,
                                   GptqZeros::kPlain};

// The codes that were sampled from one group of one output.
struct GroupSample {
  int bits = 0;
  float mean_code = 0;
  std::array<float, kZeroRules.size()> zeros = {};  // as each rule reads the zero point

  [[nodiscard]] float Zero(GptqZeros rule) const { return zeros[static_cast<size_t>(rule)]; }
  // In steps of the group's scale.
  [[nodiscard]] double MeanWeight(GptqZeros rule) const { return mean_code - Zero(rule); }
};

// Takes the first inputs, whose codes lie together in the file, and the first outputs.
absl::Status SampleGroups(const GptqTensors& stored, QuantizationConfig config,
                          std::vector<GroupSample>& samples) {
  constexpr int kSampledWeights = 1 << 16;
  const int bits = stored.format.bits;
  const int all_outputs = stored.slot.outputs;
  const int outputs = std::min(all_outputs, 512);
  const int inputs = std::min(stored.slot.inputs, kSampledWeights / outputs);
  const auto pool = std::make_shared<BufferPool>();
  SPILLWAY_ASSIGN_OR_RETURN(const Grouping grouping, stored.grouping.Read(pool.get()));
  std::vector<int32_t> group_of =
      GroupOfEachInput(stored.slot.inputs, grouping.size, grouping.input_order);
  group_of.resize(inputs);
  const int groups = std::ranges::max(group_of) + 1;
  const auto& [all_codes, all_zeros, scales] = stored.packed;
  SPILLWAY_ASSIGN_OR_RETURN(
      const Tensor codes,
      all_codes.Part(0, {(inputs * bits + 31) / 32, all_outputs}).CopiedInto(pool.get()));
  SPILLWAY_ASSIGN_OR_RETURN(const Tensor zeros,
                            all_zeros.Part(0, {groups, all_zeros.shape[1]}).CopiedInto(pool.get()));

  std::vector<GroupSample> found(static_cast<size_t>(groups) * outputs, {.bits = bits});
  for (const GptqZeros rule : kZeroRules) {
    config.zeros = rule;
    const std::vector<float> read =
        UnpackGptqZeros(zeros, bits, ZeroShiftFor(config, bits), outputs);
    for (size_t i = 0; i < found.size(); ++i) found[i].zeros[static_cast<size_t>(rule)] = read[i];
  }
  std::vector<int> counts(groups);
  const std::shared_ptr<const uint32_t> words = codes.Words();
  for (int input = 0; input < inputs; ++input) {
    ++counts[group_of[input]];
    for (int output = 0; output < outputs; ++output) {
      found[group_of[input] * outputs + output].mean_code +=
          static_cast<float>(FieldOfStream(words.get() + output, all_outputs, bits, input));
    }
  }
  for (size_t i = 0; i < found.size(); ++i) {
    if (counts[i / outputs] == 0) continue;
    found[i].mean_code /= static_cast<float>(counts[i / outputs]);
    samples.push_back(found[i]);
  }
  return absl::OkStatus();
}

// Fewer groups than this could show anything by chance.
constexpr size_t kMinSampleGroups = 32;

// Symmetric quantization puts every zero point in the middle, which only the right rule shows.
bool IsSymmetricUnder(GptqZeros rule, std::span<const GroupSample> samples) {
  return samples.size() >= kMinSampleGroups &&
         std::ranges::all_of(samples, [&](const GroupSample& sample) {
           return sample.Zero(rule) == static_cast<float>(1 << (sample.bits - 1));
         });
}

// Whether, where the two rules disagree, `rule` centres the weights and `other` does not. The gain
// of a group is 1 if its weights are centred under `rule`, and -1 if they are under `other`.
bool CentresBetter(GptqZeros rule, GptqZeros other, std::span<const GroupSample> samples) {
  constexpr double kLargestMeanWeight = 0.3;
  constexpr double kLeastGain = 0.4;
  constexpr double kStandardErrors = 4;
  double count = 0;
  double weights = 0;
  double gains = 0;
  double squared_gains = 0;
  for (const GroupSample& sample : samples) {
    const double shift = sample.Zero(rule) - sample.Zero(other);
    if (shift == 0) continue;
    const double weight = sample.MeanWeight(rule);
    const double gain = 1 + 2 * weight / shift;
    ++count;
    weights += weight;
    gains += gain;
    squared_gains += gain * gain;
  }
  if (count < kMinSampleGroups) return false;
  const double gain = gains / count;
  const double error = std::sqrt(std::max(squared_gains / count - gain * gain, 0.0) / count);
  return std::abs(weights / count) < kLargestMeanWeight &&
         gain > std::max(kLeastGain, kStandardErrors * error);
}

}  // namespace

absl::StatusOr<GptqZeros> DetectGptqZeros(std::span<const MatrixSlot> matrices,
                                          const QuantizationConfig& config, TensorLookup& lookup) {
  std::vector<GroupSample> samples;
  for (const MatrixSlot& slot : matrices) {
    const std::optional<GptqTensors> stored = FindGptqTensors({slot, config, lookup});
    if (!stored) return lookup.status();
    SPILLWAY_RETURN_IF_ERROR(SampleGroups(*stored, config, samples));
  }
  if (samples.empty() || IsSymmetricUnder(config.zeros, samples)) return config.zeros;
  for (const GptqZeros rule : kZeroRules) {
    // Ternary weights have one zero point too, which is not the grid's middle.
    const bool label_fits = config.zeros_are_stated && CentresBetter(config.zeros, rule, samples);
    if (IsSymmetricUnder(rule, samples) && !label_fits) return rule;
  }
  // An 8-bit step is so fine that real weights may be off centre by a good part of one. So 8-bit
  // samples count only if there is no other evidence.
  const auto is_fine = [](const GroupSample& sample) { return sample.bits == 8; };
  if (config.zeros_are_stated || !std::ranges::all_of(samples, is_fine)) {
    std::erase_if(samples, is_fine);
  }
  GptqZeros best = config.zeros;
  for (const GptqZeros rule : kZeroRules) {
    if (CentresBetter(rule, best, samples)) best = rule;
  }
  if (config.zeros_are_stated || best == GptqZeros::kPlain ||
      CentresBetter(best, GptqZeros::kPlain, samples)) {
    return best;
  }
  return InvalidArgument(
      "no settings say whether this is GPTQ v1 or v2, and the weights do not tell; restore its "
      "quantize_config.json, or write one with checkpoint_format \"gptq\" or \"gptq_v2\"");
}

const char* NameOf(GptqZeros rule) {
  if (rule == GptqZeros::kPlain) return "GPTQ v2";
  return rule == GptqZeros::kWordMinusOnes ? "GPTQModel's v1" : "GPTQ v1";
}

}  // namespace spillway
