#pragma once

#include <gtest/gtest.h>

#include <map>
#include <mutex>
#include <utility>

#include "kernels/api/expert_ops.h"
#include "tests/unit/engine/experts/toy_experts.h"

namespace spillway {

// Stands in for the experts' arithmetic, on any thread. An input row starts with its own number,
// and a record's output starts with its id plus 1, which it learns from the record's bytes.
class ExpertTally {
 public:
  using Counts = std::map<std::pair<RecordId, int>, int>;  // by record and row

  explicit ExpertTally(const ToyExperts& model) : model_(model) {}

  void Run(const ExpertsOp& op) {
    const size_t hidden = op.format.hidden_size;
    for (const ExpertJob& job : op.jobs) {
      const RecordId record = model_.Identify(job.record);
      EXPECT_GE(record, 0) << "a job read bytes that are no record";
      EXPECT_LE(job.rows, op.job_rows);
      const std::lock_guard lock(mutex_);
      for (int place = job.first_place; place < job.first_place + job.rows; ++place) {
        const int row = static_cast<const uint16_t*>(op.input.data)[op.place_rows[place] * hidden];
        ++counts_[{record, row}];
        op.outputs[(job.slice * op.choices + place) * hidden] = record + 1;
      }
    }
  }

  static void Run(const CombineOp& op) {
    const int choices = op.rows * op.top_k;
    for (int index = 0; index < choices; ++index) {
      const auto [expert, weight] = op.choices[index];
      for (int slice = 0; slice < op.slices; ++slice) {
        if (op.skipped.contains(expert * op.slices + slice)) continue;
        op.residual[index / op.top_k * op.width] +=
            weight * op.outputs[(slice * choices + op.places[index]) * op.width];
      }
    }
    for (int row = 0; op.extra != nullptr && row < op.rows; ++row) {
      op.residual[row * op.width] += op.extra[row * op.width];
    }
  }

  Counts Take() {
    const std::lock_guard lock(mutex_);
    return std::exchange(counts_, {});
  }

 private:
  const ToyExperts& model_;
  std::mutex mutex_;
  Counts counts_;
};

}  // namespace spillway
