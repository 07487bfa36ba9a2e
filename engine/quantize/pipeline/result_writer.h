#pragma once

#include <future>

#include "base/thread_pool.h"
#include "engine/quantize/methods/methods.h"
#include "engine/quantize/output/checkpoint_writer.h"
#include "engine/quantize/pipeline/quantize_plan.h"
#include "engine/quantize/quantize_report.h"
#include "engine/quantize/verify/manifest.h"

namespace spillway {

// Measures each quantized matrix, writes it and adds it to the manifest. A packed matrix is handled
// in the background while the device works on the next, so a later call returns its error.
class ResultWriter {
 public:
  // The references must outlive it, and nothing else may use `pool` meanwhile.
  ResultWriter(const StoredCheckpoint& source, const QuantizePlan& plan, CheckpointWriter& writer,
               ThreadPool& pool)
      : source_(source), plan_(plan), writer_(writer), pool_(pool) {}

  absl::Status AddPacked(const StoredLinear& linear, const Unquantized& original, Quantized result);
  absl::Status AddDense(const StoredLinear& linear, const DenseMatrix& matrix);
  // If a tensor of this name was added before, the call does nothing.
  absl::Status AddTensor(const std::string& name, const Tensor& tensor);

  // manifest() and roles() are complete only after this.
  absl::Status Wait();
  [[nodiscard]] const Manifest& manifest() const { return manifest_; }
  [[nodiscard]] std::vector<RoleReport> roles() const;

 private:
  struct Tally {
    RoleReport report;  // with sums in place of means
    int calibrated = 0;
  };

  absl::Status WritePacked(const StoredLinear& linear, const Unquantized& original,
                           const Quantized& result);
  [[nodiscard]] std::string FullName(const std::string& name) const;
  [[nodiscard]] Tensor Narrowed(const Tensor& tensor) const;
  [[nodiscard]] std::optional<Tensor> BiasOf(const StoredLinear& linear) const;
  Tally& Count(const StoredLinear& linear, size_t written_bytes);

  const StoredCheckpoint& source_;
  const QuantizePlan& plan_;
  CheckpointWriter& writer_;
  ThreadPool& pool_;
  Manifest manifest_;
  std::vector<Tally> tallies_;
  std::future<absl::Status> pending_;  // last, so that it is joined before the rest is destroyed
};

}  // namespace spillway
