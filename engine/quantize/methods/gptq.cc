#include <algorithm>

#include "engine/quantize/methods/error_feedback.h"
#include "engine/quantize/methods/methods.h"
#include "engine/quantize/methods/output_error.h"
#include "engine/quantize/methods/slabs.h"

namespace spillway {
namespace {

// Scales and zeros are fitted for a span of inputs at a time, once all earlier inputs are rounded.
// A span is a solver block's worth of whole groups, or one larger group, as in GPTQ's reference
// code.
int FitSpanFor(int group_size) { return std::max(1, kSolverBlock / group_size) * group_size; }

// The rows needed to copy any span but the first.
int TrialRows(int inputs, int group_size) {
  return std::clamp(inputs - FitSpanFor(group_size), 0, FitSpanFor(group_size));
}

class GptqPass {
 public:
  static int SpareRows(int inputs, int group_size) {
    return inputs + TrialRows(inputs, group_size) + kSolverBlock;
  }

  GptqPass(Device& device, Plane feedback, WeightSlab slab)
      : device_(device),
        solver_(*device.solver()),
        feedback_(feedback),
        groups_(slab.groups),
        levels_(slab.levels),
        values_(slab.weights),
        weights_(slab.Take(groups_.rows)),
        trial_values_(slab.Take(TrialRows(groups_.rows, groups_.size))),
        trial_errors_(slab.Take(kSolverBlock)) {}

  void Queue() {
    CopyRows(weights_, values_, groups_.rows);
    const int span = FitSpanFor(groups_.size);
    for (int first = 0; first < groups_.rows; first += span) {
      const int end = std::min(groups_.rows, first + span);
      const int group = first / groups_.size;
      solver_.Run(FitOp{{end - first, groups_.columns, groups_.size},
                        first == 0 ? values_ : UpdatedWeights(first, end),
                        {levels_.rules, levels_.scales.From(group), levels_.zeros.From(group)}});
      Round(first, end);
    }
  }

 private:
  // Returns the unrounded weights that best compensate for the errors so far. `values_` differs
  // from them, since it lacks the feedback from the span's own rows.
  Plane UpdatedWeights(int first, int end) {
    CopyRows(trial_values_, values_.From(first), end - first);
    for (int row = first; row < end; row += kSolverBlock) {
      RunBlock({.rows = std::min(kSolverBlock, end - row),
                .values = trial_values_.From(row - first),
                .errors = trial_errors_,
                .first_row = row},
               end);
    }
    return trial_values_;
  }

  void Round(int first, int end) {
    for (int row = first; row < end; row += kSolverBlock) {
      RunBlock({.rows = std::min(kSolverBlock, end - row),
                .values = values_.From(row),
                .errors = weights_.From(row),
                .levels = levels_,
                .first_row = row},
               groups_.rows);
    }
  }

  // Completes and runs the op, then passes its errors on to the values of the inputs up to `end`.
  void RunBlock(FeedbackOp op, int end) {
    op.columns = groups_.columns;
    op.feedback = feedback_.From(op.first_row, op.first_row);
    op.weights = weights_.From(op.first_row);
    op.group_size = groups_.size;
    solver_.Run(op);
    const int later = end - op.first_row - op.rows;
    if (later == 0) return;
    solver_.Run(GemmOp{.rows = later,
                       .columns = op.columns,
                       .depth = op.rows,
                       .left = op.feedback.From(0, op.rows).rows(),
                       .right = op.errors.rows(),
                       .result = op.values.From(op.rows),
                       .accumulate = true});
  }

  void CopyRows(Plane target, Plane source, int rows) {
    device_.Copy(target.data, source.data, sizeof(float) * rows * groups_.columns);
  }

  Device& device_;
  Solver& solver_;
  Plane feedback_;
  RowGroups groups_;
  GroupLevels levels_;
  Plane values_;   // the weights plus the feedback so far; codes, once rounded
  Plane weights_;  // errors, once rounded
  Plane trial_values_;
  Plane trial_errors_;
};

}  // namespace

absl::StatusOr<GptqResult> QuantizeByGptq(Device& device, std::span<const Unquantized> readers,
                                          const InputStatistics& inputs,
                                          const GptqSettings& settings) {
  SPILLWAY_ASSIGN_OR_RETURN(const InputStatistics::Sums sums, inputs.Read());
  SPILLWAY_ASSIGN_OR_RETURN(const ErrorFeedback feedback, FactorHessian(device, sums, settings));
  GptqResult result = {.damping = feedback.damping};
  for (const Unquantized& reader : readers) {
    SPILLWAY_CHECK(reader.matrix.inputs == inputs.width());
    const SlabNeeds needs = {GptqPass::SpareRows(inputs.width(), GroupSizeOf(reader)),
                             feedback.input_order};
    const auto pass = [&](const WeightSlab& slab) {
      GptqPass(device, feedback.matrix, slab).Queue();
    };
    SPILLWAY_ASSIGN_OR_RETURN(QuantizedMatrix matrix, QuantizeInSlabs(device, reader, needs, pass));
    SPILLWAY_ASSIGN_OR_RETURN(
        result.matrices.emplace_back(),
        WithOutputError(device, reader.matrix, std::move(matrix), sums.hessian));
  }
  return result;
}

}  // namespace spillway
