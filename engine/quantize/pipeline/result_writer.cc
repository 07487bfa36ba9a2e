#include "engine/quantize/pipeline/result_writer.h"

#include <algorithm>

#include "engine/quantize/pipeline/host_weights.h"
#include "engine/quantize/verify/probe.h"

namespace spillway {
namespace {

// The cosine between a matrix's outputs before and after quantizing is about 0.9 at 2 bits in
// groups, and about 0 if nothing of the source is left.
constexpr double kLeastCosine = 0.25;

}  // namespace

absl::Status ResultWriter::AddPacked(const StoredLinear& linear, const Unquantized& original,
                                     Quantized result) {
  SPILLWAY_RETURN_IF_ERROR(Wait());
  pending_ = std::async(std::launch::async, [this, linear, original, result = std::move(result)] {
    return WritePacked(linear, original, result);
  });
  return absl::OkStatus();
}

absl::Status ResultWriter::WritePacked(const StoredLinear& linear, const Unquantized& original,
                                       const Quantized& result) {
  const std::string module = FullName(linear.matrix.module);
  const std::vector<float> expected = Probe(original.matrix, pool_);
  const std::vector<float> actual = Probe(result.matrix, pool_);
  if (const bool resembles = Cosine(actual, expected) >= kLeastCosine; !resembles) {
    return InvalidArgument("next to nothing is left of {} at {} bits; use more, or smaller groups",
                           module, original.precision.bits);
  }
  const std::optional<Tensor> bias = BiasOf(linear);
  SPILLWAY_RETURN_IF_ERROR(
      writer_.AddPacked(module, result.matrix, original.precision, bias ? &*bias : nullptr));
  manifest_.packed[module] = {original.precision.bits, DigestOf(actual)};
  if (bias) manifest_.tensors[module + ".bias"] = DigestOf(*bias);

  const size_t bytes =
      PackedBytes(plan_.format, linear.matrix.outputs, linear.matrix.inputs, original.precision);
  auto& [report, calibrated] = Count(linear, bytes + (bias ? bias->bytes : 0));
  const double error = RelativeError(actual, expected);
  ++report.packed;
  report.mean_weight_error += error;
  report.worst_weight_error = std::max(report.worst_weight_error, error);
  if (result.output_error) {
    ++calibrated;
    report.mean_output_error = report.mean_output_error.value_or(0) + *result.output_error;
  }
  return absl::OkStatus();
}

absl::Status ResultWriter::AddDense(const StoredLinear& linear, const DenseMatrix& matrix) {
  const bool transposed =
      source_.architecture.transposed_layers && linear.use == MatrixUse::kProjection;
  const Tensor weight = TensorOf(matrix, transposed, plan_.format.model_type);
  const std::optional<Tensor> bias = BiasOf(linear);
  SPILLWAY_RETURN_IF_ERROR(AddTensor(linear.matrix.module + ".weight", weight));
  if (bias) SPILLWAY_RETURN_IF_ERROR(AddTensor(linear.matrix.module + ".bias", *bias));
  writer_.NoteDense(FullName(linear.matrix.module));
  ++Count(linear, weight.bytes + (bias ? bias->bytes : 0)).report.dense;
  return absl::OkStatus();
}

absl::Status ResultWriter::AddTensor(const std::string& name, const Tensor& tensor) {
  SPILLWAY_RETURN_IF_ERROR(Wait());
  const auto [entry, is_new] = manifest_.tensors.try_emplace(FullName(name));
  if (!is_new) return absl::OkStatus();
  const Tensor written = Narrowed(tensor);
  entry->second = DigestOf(written);
  return writer_.AddTensor(entry->first, written);
}

absl::Status ResultWriter::Wait() { return pending_.valid() ? pending_.get() : absl::OkStatus(); }

std::vector<RoleReport> ResultWriter::roles() const {
  std::vector<RoleReport> roles;
  for (const auto& [sums, calibrated] : tallies_) {
    RoleReport& role = roles.emplace_back(sums);
    role.mean_weight_error /= std::max(role.packed, 1);
    if (role.mean_output_error) *role.mean_output_error /= calibrated;
  }
  return roles;
}

// A base model may be saved without the "model." prefix, which other loaders of quantized models
// need.
std::string ResultWriter::FullName(const std::string& name) const {
  const ModuleNames& names = source_.architecture.names;
  const bool lacks_body = source_.model.bare && !name.starts_with(names.head);
  return lacks_body ? names.body + name : name;
}

Tensor ResultWriter::Narrowed(const Tensor& tensor) const {
  if (!plan_.narrows_floats || tensor.type != "F32") return tensor;
  const std::shared_ptr<const void> values = tensor.Aligned();
  return TensorOf({static_cast<const float*>(values.get()), tensor.bytes / sizeof(float)},
                  tensor.shape, plan_.format.model_type);
}

// AutoGPTQ writes a bias of zeros for every layer that has none.
std::optional<Tensor> ResultWriter::BiasOf(const StoredLinear& linear) const {
  if (!linear.bias) return std::nullopt;
  const bool is_filler = !linear.needs_bias && !linear.matrix.format.dense() &&
                         std::ranges::all_of(linear.bias->Floats(), std::logical_not());
  return is_filler ? std::nullopt : std::optional(Narrowed(*linear.bias));
}

ResultWriter::Tally& ResultWriter::Count(const StoredLinear& linear, size_t written_bytes) {
  const auto found = std::ranges::find_if(
      tallies_, [&](const Tally& tally) { return tally.report.role == linear.role; });
  Tally& tally = found != tallies_.end() ? *found : tallies_.emplace_back();
  tally.report.role = linear.role;
  tally.report.source_bytes += SourceBytes(source_, linear);
  tally.report.written_bytes += written_bytes;
  return tally;
}

}  // namespace spillway
