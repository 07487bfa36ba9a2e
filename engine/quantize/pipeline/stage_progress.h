#pragma once

#include <string>
#include <string_view>

#include "engine/quantize/quantize_model.h"

namespace spillway {

// Reports the progress of one stage of quantizing, measured in weights.
class StageProgress {
 public:
  StageProgress(const QuantizeWatcher& watcher, std::string_view stage, size_t weights, int layers)
      : watcher_(watcher), stage_(stage), weights_(weights), layers_(layers) {}

  void StartLayer(int index) { detail_ = fmt::format("layer {} of {}", index + 1, layers_); }
  void Count(const StoredMatrix& matrix) {
    done_ += static_cast<size_t>(matrix.outputs) * matrix.inputs;
  }

  // Returns Cancelled if the user has asked to stop.
  [[nodiscard]] absl::Status Report() const {
    if (watcher_.stop_requested && watcher_.stop_requested()) {
      return absl::CancelledError("stopped; nothing was saved");
    }
    const double share = std::min(1.0, static_cast<double>(done_) / static_cast<double>(weights_));
    if (watcher_.progress) watcher_.progress(stage_, share, detail_);
    return absl::OkStatus();
  }

 private:
  const QuantizeWatcher& watcher_;
  std::string_view stage_;
  size_t weights_;
  int layers_;
  size_t done_ = 0;
  std::string detail_;
};

}  // namespace spillway
