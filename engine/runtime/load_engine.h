#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "engine/experts/expert_options.h"
#include "engine/runtime/engine.h"
#include "engine/weights/model_source.h"
#include "kernels/api/device.h"

namespace spillway {

struct EngineOptions {
  std::optional<size_t> memory_budget;       // default: the device's usable memory
  std::optional<int> max_context;            // default: the model's
  std::optional<size_t> prefix_cache_bytes;  // the most that unused prefixes may keep
  KvFormat kv_format = KvFormat::kF16;
  int max_sequences = 256;
  int loader_threads = 1;
  ExpertOptions experts;
  std::string shrinking_command;  // suggested if the model does not fit; may be empty
};

// Puts the model on the device, which must outlive the engine. `model` may be freed afterwards.
// A model that cannot fit is ResourceExhausted, with the budget that it needs.
absl::StatusOr<std::unique_ptr<Engine>> LoadEngine(const ModelSource& model, Device& device,
                                                   const EngineOptions& options);

// How much memory a model needs, and how well that is known.
struct MemoryNeed {
  enum class Kind : uint8_t { kExact, kEstimate, kEstimateOfWeights };

  size_t bytes = 0;
  Kind kind = Kind::kExact;
};

// These give the errors of LoadEngine, also to callers that plan without loading.
absl::Status CheckEngineOptions(const ModelSpec& spec, const DeviceInfo& device,
                                const EngineOptions& options);
absl::Status DoesNotFit(MemoryNeed need, const DeviceInfo& device, const EngineOptions& options);

}  // namespace spillway
