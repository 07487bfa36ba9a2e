#pragma once

// A cache miss is either transferred to the device or computed by the CPU. These models learn how
// long each path takes while serving, and split a layer's misses between the two.

#include <array>
#include <cstddef>
#include <span>

namespace spillway {

// A linear model of time: each term is a known amount multiplied by a learnt rate.
class CostModel {
 public:
  using Amounts = std::array<double, 3>;

  explicit CostModel(const Amounts& initial_rates) : rates_(initial_rates) {}

  [[nodiscard]] double Seconds(const Amounts& amounts) const;
  // Moves each rate towards the measurement, by its share of the prediction.
  void Learn(const Amounts& amounts, double seconds);
  // Lowers all rates slightly. A path that looks slow gets no work and so no new measurement; this
  // makes sure that it is eventually tried again.
  void Decay();

 private:
  Amounts rates_;
};

CostModel::Amounts TransferAmounts(size_t bytes);
// `rows` is the total over all the records.
CostModel::Amounts HostAmounts(size_t record_bytes, int records, int rows);

struct MissCosts {
  CostModel transfer{{5e-6, 1 / 25e9, 0}};
  CostModel host{{15e-6, 1 / 40e9, 1 / 200e9}};

  // How many of the misses to fetch so that both paths end together. `rows` has each miss's
  // rows, most first. A transfer costs the same for any number of rows, so the first are fetched.
  [[nodiscard]] int CountToFetch(std::span<const int> rows, size_t record_bytes,
                                 double backlog_seconds) const;
};

}  // namespace spillway
