#include "engine/runtime/load_engine.h"

#include "base/sizes.h"
#include "engine/runtime/device_engine.h"

namespace spillway {
namespace {

// The sampler's threads each scan at most a thousand tokens.
constexpr int kLargestVocabulary = 1 << 20;

}  // namespace

absl::Status CheckEngineOptions(const ModelSpec& spec, const DeviceInfo& device,
                                const EngineOptions& options) {
  if (spec.vocab_size > kLargestVocabulary) {
    return InvalidArgument("the model has {} tokens, above the limit of {}; choose another model",
                           spec.vocab_size, kLargestVocabulary);
  }
  if (options.max_context.value_or(0) > spec.max_context) {
    return InvalidArgument("--max-context is more than this model can attend to; use {} or less",
                           spec.max_context);
  }
  if (options.memory_budget.value_or(0) > device.total_memory) {
    return InvalidArgument(
        "--memory-budget is more than the {} that {} has; lower it or leave it out",
        FormatBytes(device.total_memory), device.name);
  }
  return absl::OkStatus();
}

absl::Status DoesNotFit(MemoryNeed need, const DeviceInfo& device, const EngineOptions& options) {
  const std::string amount = fmt::format(
      "{}{}{}", need.kind == MemoryNeed::Kind::kExact ? "" : "about ", FormatBytes(need.bytes),
      need.kind == MemoryNeed::Kind::kEstimateOfWeights ? " for its weights alone" : "");
  const std::string shrink = options.shrinking_command.empty()
                                 ? "use a smaller model, or fewer bits from spillway quantize"
                                 : "quantize it with: " + options.shrinking_command;
  if (options.memory_budget && *options.memory_budget < device.usable_memory) {
    return absl::ResourceExhaustedError(
        fmt::format("the model needs {}, but --memory-budget is {}; raise it, or {}", amount,
                    FormatBytes(*options.memory_budget), shrink));
  }
  return absl::ResourceExhaustedError(
      fmt::format("the model needs {}, but {} has {} to spare; free some memory, {}or {}", amount,
                  device.name, FormatBytes(device.usable_memory),
                  device.has_own_memory() ? "use --device cpu, " : "", shrink));
}

absl::StatusOr<std::unique_ptr<Engine>> LoadEngine(const ModelSource& model, Device& device,
                                                   const EngineOptions& options) {
  const DeviceInfo& info = device.info();
  SPILLWAY_RETURN_IF_ERROR(CheckEngineOptions(model.spec(), info, options));
  const size_t budget = options.memory_budget.value_or(info.usable_memory);

  // Loading gives the exact need, so the estimate only saves a load that has no chance.
  const MemoryNeed estimate = {model.EstimateBytes(), MemoryNeed::Kind::kEstimateOfWeights};
  if (estimate.bytes / 10 * 9 > budget && estimate.bytes > info.usable_memory / 10 * 9) {
    return DoesNotFit(estimate, info, options);
  }

  absl::StatusOr<DeviceWeights> weights =
      UploadWeights(model, device, options.kv_format, options.loader_threads);
  if (absl::IsResourceExhausted(weights.status())) {
    return DoesNotFit(estimate, info, {.shrinking_command = options.shrinking_command});
  }
  SPILLWAY_RETURN_IF_ERROR(weights.status());
  auto engine = std::make_unique<DeviceEngine>(device, model.spec(), *std::move(weights), budget);
  SPILLWAY_RETURN_IF_ERROR(engine->Start(model, options));
  return engine;
}

}  // namespace spillway
