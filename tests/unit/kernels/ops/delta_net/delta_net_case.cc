#include "tests/unit/kernels/ops/delta_net/delta_net_case.h"

#include <gtest/gtest.h>

#include <limits>

#include "tests/unit/support/random.h"

namespace spillway {
namespace {

constexpr size_t kOtherLayerBytes = 256;

class DeltaRunner {
 public:
  DeltaRunner(Device& device, const DeltaCase& test)
      : device_(device), test_(test), harness_(device), count_(test.steps[0].size()) {
    const DeltaShape& shape = test.shape;
    Random random(shape.projected_width());
    std::vector<float> rates(shape.value_heads);
    for (float& rate : rates) rate = random.Between(0, test.max_decay_rate);
    const size_t stride = kOtherLayerBytes + shape.state_bytes();
    states_ = harness_.Poisoned<std::byte>(count_ * stride);
    op_ = {
        .shape = shape,
        .activation = test.activation,
        .stride = RoundUp(shape.projected_width(), 4) + 4,
        .conv_weights = harness_.Put(random.Normals(shape.conv_taps * shape.conv_channels(), 0.6F)),
        .decay_rates = harness_.Put(rates),
        .step_biases = harness_.Put(random.Normals(shape.value_heads)),
        .norm = harness_.Put(random.Normals(shape.value_dim)),
        .norm_epsilon = 1e-4F,
        .state_layer = {states_ + kOtherLayerBytes, stride}};
    state_of_ = random.Permutation(count_);
    if (test.scatter_output) op_.output_places = harness_.Put(random.Permutation(shape.values()));
  }

  std::vector<std::vector<float>> Run() {
    if (test_.earlier_tokens > 0) {
      outputs_.assign(count_, {});
      Step(std::vector(count_, test_.earlier_tokens), /*all_broken=*/true);
    }
    outputs_.assign(count_, {});
    for (const std::vector<int>& rows : test_.steps) Step(rows, /*all_broken=*/false);
    for (int i = 0; i < count_; ++i) {
      EXPECT_EQ(harness_.Get(states_ + i * op_.state_layer.stride, kOtherLayerBytes),
                std::vector(kOtherLayerBytes, std::byte{0xFF}));
    }
    return outputs_;
  }

 private:
  void AppendToken(int sequence, int position, bool broken, std::vector<float>& projected) const {
    if (!broken) {
      const auto row = Random(sequence * 100'000 + position).Normals(op_.shape.projected_width());
      projected.insert(projected.end(), row.begin(), row.end());
    }
    projected.resize(RoundUp<size_t>(projected.size() + 1, op_.stride),
                     std::numeric_limits<float>::quiet_NaN());
  }

  void Step(const std::vector<int>& rows, bool all_broken) {
    const int width = op_.shape.values();
    std::vector<int> order;
    for (int i = 0; i < count_; ++i) {
      if (rows[i] > 0) order.insert(rows[i] == 1 ? order.begin() : order.end(), i);
    }
    std::vector<SequenceRows> sequences;
    std::vector<int32_t> states;
    std::vector<float> projected;
    op_.rows = 0;
    for (const int i : order) {
      const int earlier = static_cast<int>(outputs_[i].size()) / width;
      sequences.push_back({op_.rows, rows[i], earlier + rows[i]});
      states.push_back(state_of_[i]);
      for (int row = 0; row < rows[i]; ++row) {
        AppendToken(i, earlier + row, all_broken || i == test_.broken_sequence, projected);
      }
      op_.rows += rows[i];
    }
    op_.sequence_count = static_cast<int>(order.size());
    op_.single_row_sequences = static_cast<int>(std::ranges::count(rows, 1));
    op_.max_rows = std::ranges::max(rows);
    Queue(sequences, states, projected);
    const std::vector<float> output = harness_.Get(op_.output, op_.rows, width);
    for (size_t n = 0; n < order.size(); ++n) {
      const auto first = output.begin() + sequences[n].first_row * width;
      std::vector<float>& all = outputs_[order[n]];
      all.insert(all.end(), first, first + sequences[n].rows * width);
    }
  }

  void Queue(const std::vector<SequenceRows>& sequences, const std::vector<int32_t>& states,
             const std::vector<float>& projected) {
    if (graph_ == nullptr) {
      op_.sequences = sequences_ = harness_.Poisoned<SequenceRows>(sequences.size());
      op_.states = state_numbers_ = harness_.Poisoned<int32_t>(states.size());
      op_.projected = projected_ = harness_.Poisoned<float>(projected.size());
      op_.output = harness_.Output(op_.rows, op_.shape.values(), test_.output);
      op_.workspace =
          harness_.Poisoned(device_.DeltaNetWorkspace(op_.shape, op_.rows, op_.sequence_count));
      if (test_.replays) graph_ = device_.Record([&] { device_.Run(op_); });
    }
    harness_.Write(sequences_, sequences.data(), std::span(sequences).size_bytes());
    harness_.Write(state_numbers_, states.data(), std::span(states).size_bytes());
    harness_.Write(projected_, projected.data(), std::span(projected).size_bytes());
    graph_ == nullptr ? device_.Run(op_) : graph_->Launch();
  }

  Device& device_;
  const DeltaCase& test_;
  Harness harness_;
  int count_;
  DeltaNetOp op_;
  std::byte* states_ = nullptr;
  std::vector<int32_t> state_of_;
  SequenceRows* sequences_ = nullptr;
  int32_t* state_numbers_ = nullptr;
  float* projected_ = nullptr;
  std::unique_ptr<Graph> graph_;
  std::vector<std::vector<float>> outputs_;
};

}  // namespace

std::vector<std::vector<float>> RunDeltaCase(Device& device, const DeltaCase& test) {
  return DeltaRunner(device, test).Run();
}

}  // namespace spillway
