#pragma once

// Compiles every kernel for one target, which first defines SPILLWAY_TARGET (a namespace) and
// SPILLWAY_TARGET_LANES (floats in a vector).

#include "kernels/cpu/simd/attention/decode_attention.h"
#include "kernels/cpu/simd/attention/prefill_attention.h"
#include "kernels/cpu/simd/blocks/panel_matmul.h"
#include "kernels/cpu/simd/blocks/strip_matmul.h"
#include "kernels/cpu/simd/delta_net/delta_head.h"
#include "kernels/cpu/simd/experts/expert_kernels.h"
#include "kernels/cpu/simd/logit_kernels.h"
#include "kernels/cpu/simd/matmul/float_matmul.h"
#include "kernels/cpu/simd/matmul/integer_matmul.h"
#include "kernels/cpu/simd/row_kernels.h"

namespace spillway::SPILLWAY_TARGET {

// Evaluated by the compiler, since start-up must run no code of a target that the processor lacks.
consteval KernelSet MakeKernelSet(const char* name, MatMulKernels amx_panels = {}) {
  return {.name = name,
          .panel_width = kPanelWidth,
          .matmul_4_by_8 = kIntegerMatMul<4, 8>,
          .matmul_4_by_16 = kIntegerMatMul<4, 16>,
          .matmul_8_by_16 = kIntegerMatMul<8, 16>,
          .folded_by_8 = kIntegerMatMul<4, 8, true>,
          .folded_by_16 = kIntegerMatMul<4, 16, true>,
          .float_matmul = {kFloatTileRows, PrepareFloatRow, MultiplyFloats},
          .block_panels = {kByteDots, kIntegerTileRows, PrepareBlockRow, MultiplyBlockPanels},
          .amx_panels = amx_panels,
          .finish_row = FinishRow,
          .norm_row = NormRow,
          .gate_row = GateRow,
          .rope_row = RopeRow,
          .tiles = {PrepareTileRow, MultiplyTiled},
          .block_tiles = {PrepareStripRow, MultiplyStrips},
          .combine_row = CombineRow,
          .attend_tile = AttendTile,
          .attend_keys = AttendKeys,
          .merge_partials = MergePartials,
          .apply_gates_row = ApplyGatesRow,
          .advance_delta_head = AdvanceDeltaHead,
          .scan = Scan,
          .find_at_least = FindAtLeast,
          .exponentiate = Exponentiate,
          .tally = TallyAtLeast};
}

}  // namespace spillway::SPILLWAY_TARGET
