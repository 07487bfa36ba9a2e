#include "engine/quantize/verify/verification.h"

#include "engine/quantize/verify/probe.h"

namespace spillway {
namespace {

// A device may hold scales and offsets in bfloat16, and round inputs to 8 bits. Each costs under
// 1%.
constexpr double kMostDeviceError = 0.03;

absl::Status Mismatch(const std::string& name, std::string_view fault) {
  return absl::DataLossError(fmt::format(
      "the result failed its check, and was not saved: {} {}; check the disk and try again", name,
      fault));
}

absl::Status VerifyPacked(const StoredMatrix& stored, const Manifest::Packed& expected,
                          Device& device, ThreadPool& pool) {
  if (stored.format.bits != expected.bits || stored.format.axis != GroupAxis::kInputs) {
    return Mismatch(stored.module,
                    fmt::format("is {}, not {}-bit", stored.format.Description(), expected.bits));
  }
  SPILLWAY_ASSIGN_OR_RETURN(const Matrix matrix, stored.read());
  const std::vector<float> outputs = Probe(matrix, pool);
  if (DigestOf(outputs) != expected.probe_digest) {
    return Mismatch(stored.module, "reads back as other weights");
  }
  SPILLWAY_ASSIGN_OR_RETURN(const auto uploaded, device.Upload(matrix, {}));
  SPILLWAY_ASSIGN_OR_RETURN(const std::vector<float> served, ProbeOnDevice(*uploaded, device));
  const double error = RelativeError(served, outputs);
  if (error <= kMostDeviceError) return absl::OkStatus();
  return absl::DataLossError(
      fmt::format("the result failed its check, and was not saved: the outputs of {} on {} are off "
                  "by {:.1f}%; try another --method or --device",
                  stored.module, device.info().name, 100 * error));
}

}  // namespace

absl::Status VerifyWritten(const StoredCheckpoint& written, const Manifest& manifest,
                           Device& device, ThreadPool& pool, StageProgress& progress) {
  auto remaining = manifest.packed;
  absl::Status status;
  for (int index = 0; const StoredLayer& layer : written.model.layers) {
    progress.StartLayer(index++);
    ForEachLinear(layer, [&](const StoredLinear& linear) {
      if (!status.ok()) return;
      const StoredMatrix& matrix = linear.matrix;
      if (const auto expected = remaining.extract(matrix.module)) {
        status = VerifyPacked(matrix, expected.mapped(), device, pool);
      } else if (!manifest.tensors.contains(matrix.module + ".weight")) {
        status = Mismatch(matrix.module, "was never written");
      }
      progress.Count(matrix);
      status.Update(progress.Report());
    });
    SPILLWAY_RETURN_IF_ERROR(status);
  }
  if (!remaining.empty()) return Mismatch(remaining.begin()->first, "is no part of the model");
  for (const auto& [name, digest] : manifest.tensors) {
    const auto found = written.tensors.find(name);
    if (found == written.tensors.end()) return Mismatch(name, "is missing");
    if (DigestOf(found->second) != digest) return Mismatch(name, "reads back as other values");
  }
  return absl::OkStatus();
}

}  // namespace spillway
