#include "server/cli/loading/gguf_room.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "base/host_limits.h"
#include "base/sizes.h"
#include "engine/layers/mixer.h"
#include "engine/models/gguf/gguf_model.h"
#include "server/cli/loading/memory_estimate.h"

namespace spillway {
namespace {

// Early files have a tensor for each expert, such as blk.0.ffn_gate.7.weight.
bool IsRoutedExpert(std::string_view name) {
  return name.find("_exps.") != name.npos ||
         (name.find(".ffn_") != name.npos && std::ranges::count(name, '.') == 4);
}

// The part of the file that routed experts take.
double ShareOfExperts(const GgufCheckpoint& checkpoint) {
  double all = 1;
  double experts = 0;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    all += static_cast<double>(tensor.bytes);
    if (IsRoutedExpert(name)) experts += static_cast<double>(tensor.bytes);
  }
  return experts / all;
}

uint64_t WholeBytes(double bytes) { return static_cast<uint64_t>(std::clamp(bytes, 0.0, 1e18)); }

}  // namespace

absl::StatusOr<GgufRoom> MeasureGgufRoom(const GgufCheckpoint& sample, const ModelFlags& flags) {
  constexpr int kOrdinaryContext = 8192;
  constexpr int kShortContext = 512;
  constexpr double kGrowthAtLoad = 1.05;
  constexpr double kCachedExperts = 0.1;  // with fewer on the card, nearly every one would miss
  SPILLWAY_ASSIGN_OR_RETURN(const GgufModel model, TranslateGgufKeys(sample));
  SPILLWAY_ASSIGN_OR_RETURN(const DeviceInfo device, EstimateChosenDevice(flags));
  const ModelSpec& spec = model.architecture.spec;

  // The rest is for the system, and on a card for the driver and a desktop.
  const size_t host = HostMemoryLimit() / 4 * 3;
  const size_t total = device.total_memory;
  const size_t card = total - std::min(total / 3, std::max<size_t>(kGiB, total / 10));
  const auto budget =
      static_cast<double>(flags.memory_budget.value_or(device.has_own_memory() ? card : host));

  const KvShape cache = KvShapeOf(spec, flags.kv_format);
  const auto room_beside_cache = [&](int usual_context) {
    const int context = std::min(flags.max_context.value_or(usual_context), spec.max_context);
    return budget - (static_cast<double>(cache.page_bytes()) / kPageTokens * context) -
           static_cast<double>(cache.state_bytes());
  };
  const double scratch = std::min<double>(budget / 16, 512 * kMiB);
  const double room = (room_beside_cache(kOrdinaryContext) - scratch) / kGrowthAtLoad;
  const double experts = ShareOfExperts(sample);
  GgufRoom result = {.resident = WholeBytes(room),
                     .barely = WholeBytes(room_beside_cache(kShortContext) / (1 - experts))};
  if (experts > 0 && device.has_own_memory()) {
    const auto ram = static_cast<double>(flags.experts.host_bytes.value_or(host));
    result.offloaded = WholeBytes(
        std::min(room / (1 - experts + (kCachedExperts * experts)), ram / kGrowthAtLoad / experts));
  }
  return result;
}

}  // namespace spillway
