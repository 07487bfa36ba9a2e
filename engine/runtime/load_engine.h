#pragma once

#include <memory>
#include <optional>
#include <string>

#include "engine/experts/expert_options.h"
#include "engine/models/model_source.h"
#include "engine/runtime/engine.h"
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
  std::string shrinking_command;  // to offer if the model does not fit; may be empty
};

// Puts the model on the device, which must outlive the engine. `model` may go afterwards.
// A model that cannot fit is ResourceExhausted, with the budget that it needs.
absl::StatusOr<std::unique_ptr<Engine>> LoadEngine(const ModelSource& model, Device& device,
                                                   const EngineOptions& options);

// The refusals of LoadEngine, for whoever plans without loading. `need` completes "the model ...".
absl::Status CheckEngineOptions(const ModelSpec& spec, const DeviceInfo& device,
                                const EngineOptions& options);
absl::Status DoesNotFit(const std::string& need, const DeviceInfo& device,
                        const EngineOptions& options);

}  // namespace spillway
