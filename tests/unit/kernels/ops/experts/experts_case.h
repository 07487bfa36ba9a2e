#pragma once

#include "tests/unit/kernels/ops/experts/random_expert.h"
#include "tests/unit/support/device_harness.h"

namespace spillway {

struct ExpertsCase {
  ExpertShape shape;
  int experts = 3;
  Activation activation = Activation::kSilu;
  bool outliers = false;  // a few inputs are a hundred times the rest
  bool nan_rows = false;  // every third row has an input that is NaN
  Launch launch = Launch::kOnce;
};

// Random experts on a device, whose results are compared with products of their decoded weights.
class ExpertsCheck {
 public:
  // With `rounds_to_bfloat`, hidden values and down's weights may lose that much.
  ExpertsCheck(Device& device, bool rounds_to_bfloat, const ExpertsCase& test);

  // One job for each entry and slice, in a random order. Some places and records have no job.
  void CheckJobs(const std::vector<int>& job_rows);
  // A RouteOp makes the jobs. `bias` is added to the logits of expert 0.
  void CheckRouted(int rows, int top_k, float bias = 0);

 private:
  struct DecodedExpert {
    std::vector<float> gate;
    std::vector<float> up;
    std::vector<float> down;
    std::vector<int32_t> channels;
  };
  // What belongs in one row of the outputs.
  struct Source {
    int expert = -1;  // none: the row must stay as it was
    int row = 0;
  };

  ExpertsOp MakeOp(Harness& harness, int rows, int choices);
  [[nodiscard]] std::vector<float> Hidden(Source source, int slice) const;
  void Compare(Harness& harness, const ExpertsOp& op, const std::vector<Source>& sources) const;

  Device& device_;
  ExpertsCase test_;
  ExpertFormat format_;
  double deviation_;  // of errors, relative to that of the results
  Random random_;
  Harness weights_;
  const std::byte* records_ = nullptr;
  std::vector<DecodedExpert> experts_;
  std::vector<float> inputs_;
};

}  // namespace spillway
