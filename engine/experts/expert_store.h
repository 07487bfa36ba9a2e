#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/experts/cache/expert_cache.h"
#include "engine/experts/expert_map.h"
#include "engine/memory/budget.h"

namespace spillway {

// Whether a model's experts will be resident or offloaded. It has no layers if the model has no
// experts.
struct ExpertPlan {
  ExpertLayout layout;
  bool offloaded = false;
  SlotPools pools;  // of the cache, if offloaded

  // The bytes that the budget must always leave for experts.
  [[nodiscard]] size_t FloorBytes() const;
};

// Experts are resident if they fit in `room` and in the options' caps.
absl::StatusOr<ExpertPlan> PlanExperts(const ModelSource& model, const DeviceInfo& device,
                                       size_t room, const ExpertOptions& options);

// The most that the host tier of offloaded experts may take.
size_t ExpertHostBytes(const DeviceInfo& device, const ExpertLayout& layout,
                       const ExpertOptions& options);

// The experts, loaded as planned: in `resident`, or behind `cache`.
struct ExpertStore {
  ExpertLayout layout;
  std::vector<Buffer> resident;  // each layer's records, end to end
  std::unique_ptr<ExpertCache> cache;
  std::string description;
};

// Takes the resident experts' bytes from the budget, or else fills what is spare with slots.
absl::StatusOr<ExpertStore> LoadExperts(const ModelSource& model, const ExpertPlan& plan,
                                        Device& device, Budget& budget, size_t extent,
                                        const ExpertOptions& options, int loader_threads);

// Safe on any thread. Records may move while it looks.
ExpertMap MapExperts(const ExpertStore& store, const DeviceInfo& device);

}  // namespace spillway
