#pragma once

// Turns a StepPlan into the one block of memory that tells the device about a step.

#include "engine/kv/kv_cache.h"
#include "engine/layers/step_context.h"
#include "engine/memory/layout.h"
#include "engine/runtime/step.h"

namespace spillway {

StepShape ShapeOf(const StepPlan& plan);
int LogitRowsOf(const SequenceStep& step);

struct InputLayout {
  Placed<int32_t> tokens;
  Placed<int32_t> positions;
  Placed<int32_t> row_pages;
  Placed<SequenceRows> sequences;
  Placed<int32_t> states;  // of each of those; written only for a model with recurrent layers
  Placed<int32_t> logit_sources;
  Placed<SampleRow> sample_rows;
  // These two vary in length under one graph, so they come last and are indexed from one place.
  Placed<TokenAdjustment> adjustments;
  Placed<int32_t> pages;
  size_t bytes = 0;
};

InputLayout LayOutInputs(const StepShape& shape);

// The cache must hold the plan's tokens already. Results will come in the plan's order.
void WriteInputs(const StepPlan& plan, const StepShape& shape, const KvCache& cache,
                 std::byte* block);

}  // namespace spillway
