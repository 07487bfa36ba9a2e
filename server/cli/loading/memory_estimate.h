#pragma once

// What loading would do, worked out by the runtime's rules without reading a weight. Each matrix
// has the size that the device would give it. The size of scratch is an estimate.

#include "engine/models/open_model.h"
#include "kernels/api/device.h"
#include "server/cli/loading/model_flags.h"

namespace spillway {

struct MemoryEstimate {
  size_t budget = 0;
  size_t weights = 0;  // without routed experts
  size_t experts = 0;
  size_t kv_per_token = 0;
  size_t state_per_sequence = 0;  // 0 without recurrent layers
  size_t least_budget = 0;

  int max_context = 0;  // 0 if the model does not fit
  bool offloaded = false;
  // Of offloaded experts. The cache gives up slots as sequences grow.
  size_t slots = 0;
  size_t slot_bytes = 0;  // on average
  size_t host_bytes = 0;
  size_t disk_bytes = 0;

  [[nodiscard]] bool fits() const { return max_context > 0; }
};

// Describes the device that the flags choose, without starting a GPU.
absl::StatusOr<DeviceInfo> EstimateChosenDevice(const ModelFlags& flags);

// Fails for flags and shapes that loading would refuse at any budget.
absl::StatusOr<MemoryEstimate> EstimateMemory(const OpenedModel& model, const DeviceInfo& device,
                                              const ModelFlags& flags);

// The user's command with the widest --quantize that makes `stored` fit, if possible with room for
// an ordinary prompt and with no expert on disk. Empty if there is none, or the model is not dense.
std::string CommandThatFits(const OpenedModel& stored, const DeviceInfo& device,
                            const ModelFlags& flags);

// Advice, if the experts of a dense model go to disk and quantized ones would not.
std::optional<std::string> WarnOfDenseExpertsOnDisk(const OpenedModel& model,
                                                    const DeviceInfo& device,
                                                    const ModelFlags& flags);

}  // namespace spillway
