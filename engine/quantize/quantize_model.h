#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "engine/models/open_model.h"
#include "engine/quantize/output/companion_files.h"
#include "engine/quantize/quantize_options.h"
#include "engine/quantize/quantize_report.h"
#include "kernels/api/device.h"

namespace spillway {

// Callbacks of QuantizeModel. They are optional, and run on the caller's thread.
struct QuantizeWatcher {
  // `done` rises from 0 to 1 in each stage, about evenly in time. `stage` is "Quantizing" or
  // "Verifying", and `detail` such as "layer 3 of 28".
  std::function<void(std::string_view stage, double done, const std::string& detail)> progress;
  std::function<void(const std::string&)> warn;
  std::function<bool()> stop_requested;  // ends the work as Cancelled
  // Checks parts that this library cannot, such as the tokenizer, before the folder is renamed.
  std::function<absl::Status(const std::filesystem::path& folder)> check_folder;
};

// Writes the quantized model, verifies it, and only then gives it the target's name. The options
// must be within their ranges. `calibration` is read only by the methods that need it.
absl::StatusOr<QuantizeReport> QuantizeModel(const OpenedModel& model, const SourceFolders& folders,
                                             const TokenWindows& calibration, Device& device,
                                             const QuantizeOptions& options,
                                             const QuantizeWatcher& watcher);

}  // namespace spillway
