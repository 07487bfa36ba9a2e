#pragma once

// The matmul for Packing::kBlockPanels. The workspace holds the rounded rows of one band after
// another.

#include "kernels/cpu/simd/blocks/round_runs.h"
#include "kernels/cpu/simd/blocks/run_multiplier.h"
#include "kernels/cpu/simd/matmul/matmul_tiles.h"

namespace spillway::SPILLWAY_TARGET {

inline std::byte* RoundedBand(const MatMulOp& op, Interval band) {
  return static_cast<std::byte*>(op.workspace) + band.begin * MatrixOf(op).RoundedRowBytes();
}

inline void PrepareBlockRow(const MatMulOp& op, Interval band, int row) {
  const PackedMatrix& matrix = MatrixOf(op);
  const float* source = static_cast<const float*>(op.input.data) + ptrdiff_t{row} * op.input.stride;
  const size_t run_bytes = RoundedRunBytes(matrix.plan.input_bits);
  std::byte* target = RoundedBand(op, band) + (row - band.begin) * run_bytes;
  for (int first = 0; first < matrix.inputs(); first += kRunInputs) {
    const int count = std::min(kRunInputs, matrix.inputs() - first);
    RunFloats inputs;
    for (int i = 0; i < kRunInputs; i += kLanes) {
      Store(i < count ? LoadUpTo(source + first + i, count - i) : Floats{}, &inputs[i]);
    }
    RoundRun(matrix.plan, inputs, count, target);
    target += (band.end - band.begin) * run_bytes;
  }
}

inline void MultiplyBlockPanels(const MatMulOp& op, Interval band, Interval panels) {
  const PackedMatrix& matrix = MatrixOf(op);
  const BlockPlan& plan = matrix.plan;
  const int rows = band.end - band.begin;
  const size_t rounded_bytes = rows * RoundedRunBytes(plan.input_bits);
  const int run_bytes = (plan.HeaderPlanes(kRunInputs) + 8 * plan.code_bits) * sizeof(Words);
  const int last_groups = plan.GroupsOf((matrix.inputs() - 1) % kRunInputs + 1);
  RunMultiplier multiplier(plan, rows, last_groups, DirectKernelsOf(plan, last_groups));
  multiplier.SetPrefetchBytes(run_bytes);
  ForEachStreams(panels, rows, [&](Streams streams) {
    const int ahead = std::max(run_bytes, kPrefetchBytes / streams.count);
    std::array<FloatsPair, kMaxBandRows> sums;
    std::fill_n(sums.begin(), streams.count * rows, FloatsPair{});
    const std::byte* run = matrix.panel(streams.first);
    const std::byte* rounded = RoundedBand(op, band);
    for (int left = matrix.inputs(); left > 0; left -= kRunInputs) {
      const int inputs = std::min(left, kRunInputs);
      const size_t header_bytes = plan.HeaderPlanes(inputs) * sizeof(Words);
      for (int stream = 0; stream < streams.count; ++stream) {
        const std::byte* header = run + stream * streams.step * matrix.panel_bytes;
        multiplier.PrefetchFrom(header + ahead);
        multiplier.Add(header, plan.GroupsOf(inputs), header + header_bytes, inputs, rounded,
                       &sums[stream * rows]);
      }
      run += run_bytes;
      rounded += rounded_bytes;
    }
    for (int stream = 0; stream < streams.count; ++stream) {
      ApplyEpilogue(op, band.begin, streams[stream], std::span(sums).subspan(stream * rows, rows));
    }
  });
}

}  // namespace spillway::SPILLWAY_TARGET
