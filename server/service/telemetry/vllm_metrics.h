#pragma once

#include <string>

#include "server/batcher/batcher.h"

namespace spillway {

// The gauges by which the Kubernetes inference gateway picks a replica, under vLLM's names and in
// Prometheus's text format.
std::string RenderVllmMetrics(const std::string& model_name, const BatcherStats& stats);

}  // namespace spillway
