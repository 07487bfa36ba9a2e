#include "server/cli/loading/load_progress.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>

#include "server/service/telemetry/log.h"

namespace spillway {

LoadProgress::LoadProgress(const ModelSpec& spec, std::chrono::milliseconds interval)
    : layers_(std::ssize(spec.layers)),
      experts_(std::ranges::count_if(spec.layers, &LayerSpec::has_experts) * spec.experts.count),
      ticker_(interval, [this] { Report(); }) {}

void LoadProgress::Report() const {
  const int64_t seconds = (std::chrono::steady_clock::now() - began_) / std::chrono::seconds(1);
  const int64_t layers = std::min(layers_read_.load(), layers_);
  const int64_t experts = std::min(experts_read_.load(), experts_);
  std::string message = fmt::format("loading for {} s: {} of {} layers", seconds, layers, layers_);
  LogFields fields = {{"layers", layers}, {"total_layers", layers_}};
  // Experts that are in their file on disk already are never read from the model.
  if (experts > 0) {
    message += fmt::format(", {} of {} experts", experts, experts_);
    fields.insert(fields.end(), {{"experts", experts}, {"total_experts", experts_}});
  }
  Log(LogLevel::kInfo, "loading", message, fields);
}

}  // namespace spillway
