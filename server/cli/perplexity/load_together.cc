#include "server/cli/perplexity/load_together.h"

#include <numeric>

#include "base/sizes.h"
#include "server/cli/loading/memory_estimate.h"
#include "server/cli/signals.h"

namespace spillway {
namespace {

absl::Status NoRoomForBoth(const std::string& need, size_t budget) {
  return absl::ResourceExhaustedError(
      fmt::format("the two models need {} the budget of {}; give them more memory, lower "
                  "--window-tokens, or score each without --reference",
                  need, FormatBytes(budget)));
}

// Each gets the least that it can work in. The rest goes by size, since that is what experts
// want it for.
absl::Status ShareBudget(std::vector<ModelToLoad>& models, const DeviceInfo& device, int tokens,
                         size_t budget) {
  std::vector<size_t> floors;
  std::vector<double> sizes;
  for (const ModelToLoad& model : models) {
    SPILLWAY_ASSIGN_OR_RETURN(const MemoryEstimate estimate,
                              EstimateMemory(model.opened, device, model.flags));
    floors.push_back(estimate.least_budget + tokens * estimate.kv_per_token);
    sizes.push_back(static_cast<double>(estimate.weights + estimate.experts));
  }
  const size_t least = std::reduce(floors.begin(), floors.end());
  if (least > budget) return NoRoomForBoth("about " + FormatBytes(least) + ", more than", budget);
  const double spare_per_byte =
      static_cast<double>(budget - least) / std::reduce(sizes.begin(), sizes.end());
  for (size_t index = 0; index < models.size(); ++index) {
    models[index].flags.memory_budget =
        floors[index] + static_cast<size_t>(spare_per_byte * sizes[index]);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<std::unique_ptr<Engine>>> LoadTogether(std::vector<ModelToLoad> models,
                                                                  Device& device, int tokens) {
  for (ModelToLoad& model : models) {
    model.flags.max_context = tokens;
    model.flags.prefix_cache_bytes = 0;
  }
  const bool shared = models.size() > 1;
  const size_t budget = models.front().flags.memory_budget.value_or(device.info().usable_memory);
  if (shared) SPILLWAY_RETURN_IF_ERROR(ShareBudget(models, device.info(), tokens, budget));

  std::vector<std::unique_ptr<Engine>> engines;
  for (const ModelToLoad& model : models) {
    absl::StatusOr<std::unique_ptr<Engine>> engine = PutOnDevice(model, device, 1, StopRequested);
    const int context = engine.ok() ? (*engine)->limits().max_context : tokens;
    if (shared && (absl::IsResourceExhausted(engine.status()) || context < tokens)) {
      return NoRoomForBoth("more than", budget);
    }
    SPILLWAY_RETURN_IF_ERROR(engine.status());
    if (context < tokens) {
      return absl::ResourceExhaustedError(fmt::format(
          "the budget of {} has room for {} tokens; give it more, or lower --window-tokens",
          FormatBytes(budget), context));
    }
    engines.push_back(*std::move(engine));
  }
  return engines;
}

}  // namespace spillway
