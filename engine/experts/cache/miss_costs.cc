#include "engine/experts/cache/miss_costs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace spillway {
namespace {

constexpr double kLearningRate = 0.1;
// Measurements are clamped to this factor of the prediction, so one stall cannot skew the rates.
constexpr double kMaxErrorRatio = 3;
constexpr double kDecay = 0.999;
// Fetched records still have to be computed.
constexpr double kSecondsAfterFetch = 15e-6;

}  // namespace

double CostModel::Seconds(const Amounts& amounts) const {
  return std::inner_product(amounts.begin(), amounts.end(), rates_.begin(), 0.0);
}

void CostModel::Learn(const Amounts& amounts, double seconds) {
  const double predicted = Seconds(amounts);
  const double ratio = std::clamp(seconds / predicted, 1 / kMaxErrorRatio, kMaxErrorRatio);
  for (size_t term = 0; term < rates_.size(); ++term) {
    rates_[term] *= std::pow(ratio, kLearningRate * rates_[term] * amounts[term] / predicted);
  }
}

void CostModel::Decay() {
  for (double& rate : rates_) rate *= kDecay;
}

CostModel::Amounts TransferAmounts(size_t bytes) { return {1, static_cast<double>(bytes), 0}; }

CostModel::Amounts HostAmounts(size_t record_bytes, int records, int rows) {
  const auto bytes = static_cast<double>(record_bytes);
  return {1, bytes * records, bytes * (rows - records)};
}

int MissCosts::CountToFetch(std::span<const int> rows, size_t record_bytes,
                            double backlog_seconds) const {
  const int misses = static_cast<int>(rows.size());
  int rows_left = std::reduce(rows.begin(), rows.end());
  int best = 0;
  double best_seconds = host.Seconds(HostAmounts(record_bytes, misses, rows_left));
  for (int count = 1; count <= misses; ++count) {
    rows_left -= rows[count - 1];
    const double on_device = backlog_seconds +
                             transfer.Seconds(TransferAmounts(count * record_bytes)) +
                             kSecondsAfterFetch;
    const double on_host =
        count == misses ? 0 : host.Seconds(HostAmounts(record_bytes, misses - count, rows_left));
    if (std::max(on_device, on_host) < best_seconds) {
      best = count;
      best_seconds = std::max(on_device, on_host);
    }
  }
  return best;
}

}  // namespace spillway
