#pragma once

#include <span>

#include "kernels/api/device.h"

namespace spillway {

// Passes once a RouteOp has written its host copies. Polling that memory is faster than a device
// fence, which would also keep the kernels around it from overlapping.
class ChoicesFence final : public Fence {
 public:
  // Marks the choices as missing, so the op must be queued after this.
  ChoicesFence(Device& device, const RouteOp& route);

  absl::Status Wait() override;

 private:
  Device& device_;
  std::span<Choice> missing_;
};

}  // namespace spillway
