#include "engine/runtime/step_inputs.h"

#include <algorithm>

namespace spillway {
namespace {

constexpr size_t kPagesPerAdjustment = sizeof(TokenAdjustment) / sizeof(int32_t);

class InputWriter {
 public:
  InputWriter(const StepShape& shape, std::byte* block)
      : layout_(LayOutInputs(shape)),
        block_(block),
        next_long_sequence_(shape.single_row_sequences),
        next_long_row_(shape.single_row_sequences),
        next_page_(static_cast<int>(shape.adjustments * kPagesPerAdjustment)) {}

  // Sequences with one row go first, as attention wants them.
  void Add(const SequenceStep& step, std::span<const int32_t> pages, int32_t state) {
    const int rows = static_cast<int>(step.tokens.size());
    const int index = rows == 1 ? next_single_++ : next_long_sequence_++;
    const int first_row = rows == 1 ? index : next_long_row_;
    if (rows > 1) next_long_row_ += rows;
    const int length = step.first_position + rows;
    layout_.sequences.In(block_)[index] = {first_row, rows, length, next_page_};
    if (state != kNoBlock) layout_.states.In(block_)[index] = state;
    const int page_count = CeilDiv(length, kPageTokens);
    std::copy_n(pages.begin(), page_count, layout_.pages.In(block_) + next_page_);
    next_page_ += page_count;

    for (int i = 0; i < rows; ++i) {
      const int position = step.first_position + i;
      layout_.tokens.In(block_)[first_row + i] =
          step.tokens[i] == kTokenInFlight ? ~step.slot : step.tokens[i];
      layout_.positions.In(block_)[first_row + i] = position;
      layout_.row_pages.In(block_)[first_row + i] = pages[position / kPageTokens];
    }
    for (int row = first_row; const int32_t token : step.scored_tokens) {
      AddLogitRow(row++,
                  {.forced_token = token, .top_logprobs = std::max(step.sampling.top_logprobs, 0)});
    }
    if (step.samples) AddDraw(step, first_row + rows - 1);
  }

 private:
  void AddDraw(const SequenceStep& step, int row) {
    SampleRow settings = step.sampling;
    settings.forced_token = -1;
    settings.slot = step.slot;
    settings.count_slot_token = step.tokens[0] == kTokenInFlight ? 1 : 0;
    settings.first_adjustment = next_adjustment_;
    settings.adjustment_count = static_cast<int>(step.adjustments.size());
    std::ranges::copy(step.adjustments, layout_.adjustments.In(block_) + next_adjustment_);
    next_adjustment_ += settings.adjustment_count;
    AddLogitRow(row, settings);
  }

  void AddLogitRow(int row, const SampleRow& settings) {
    layout_.logit_sources.In(block_)[next_logit_row_] = row;
    layout_.sample_rows.In(block_)[next_logit_row_++] = settings;
  }

  InputLayout layout_;
  std::byte* block_;
  int next_single_ = 0;
  int next_long_sequence_;
  int next_long_row_;
  int next_page_;
  int next_logit_row_ = 0;
  int next_adjustment_ = 0;
};

}  // namespace

int LogitRowsOf(const SequenceStep& step) {
  return static_cast<int>(step.scored_tokens.size()) + (step.samples ? 1 : 0);
}

StepShape ShapeOf(const StepPlan& plan) {
  StepShape shape;
  for (const SequenceStep& step : plan.sequences) {
    const int rows = static_cast<int>(step.tokens.size());
    shape.rows += rows;
    shape.sequences += 1;
    shape.single_row_sequences += rows == 1 ? 1 : 0;
    shape.max_rows = std::max(shape.max_rows, rows);
    shape.logit_rows += LogitRowsOf(step);
    shape.adjustments += step.samples ? step.adjustments.size() : 0;
    shape.pages += CeilDiv(step.first_position + rows, kPageTokens);
  }
  return shape;
}

InputLayout LayOutInputs(const StepShape& shape) {
  Layout layout;
  InputLayout inputs;
  inputs.tokens = layout.Add<int32_t>(shape.rows);
  inputs.positions = layout.Add<int32_t>(shape.rows);
  inputs.row_pages = layout.Add<int32_t>(shape.rows);
  inputs.sequences = layout.Add<SequenceRows>(shape.sequences);
  inputs.states = layout.Add<int32_t>(shape.sequences);
  inputs.logit_sources = layout.Add<int32_t>(shape.logit_rows);
  inputs.sample_rows = layout.Add<SampleRow>(shape.logit_rows);
  inputs.pages = layout.Add<int32_t>(shape.adjustments * kPagesPerAdjustment + shape.pages);
  inputs.adjustments = {inputs.pages.offset};
  inputs.bytes = layout.size();
  return inputs;
}

void WriteInputs(const StepPlan& plan, const StepShape& shape, const KvCache& cache,
                 std::byte* block) {
  InputWriter writer(shape, block);
  for (const SequenceStep& step : plan.sequences) {
    writer.Add(step, cache.pages(step.slot), cache.state(step.slot));
  }
}

}  // namespace spillway
