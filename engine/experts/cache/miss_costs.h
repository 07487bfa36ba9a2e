#pragma once

// How long misses take on each path, learnt while serving, and the split that follows from it.

#include <array>
#include <cstddef>
#include <span>

namespace spillway {

// Time as a sum of terms, each a known amount at an unknown rate.
class CostModel {
 public:
  using Amounts = std::array<double, 3>;

  explicit CostModel(const Amounts& first_guess) : rates_(first_guess) {}

  [[nodiscard]] double Seconds(const Amounts& amounts) const;
  // Moves each rate towards the measurement, by its share of the prediction.
  void Learn(const Amounts& amounts, double seconds);
  // A path that looks slow gets no work, and so no new measurement, unless hope creeps back.
  void GrowHopeful();

 private:
  Amounts rates_;
};

CostModel::Amounts LinkAmounts(size_t bytes);
// `rows` counts those of all the records.
CostModel::Amounts HostAmounts(size_t record_bytes, int records, int rows);

struct MissCosts {
  CostModel link{{5e-6, 1 / 25e9, 0}};
  CostModel host{{15e-6, 1 / 40e9, 1 / 200e9}};

  // How many of the misses to fetch so that both paths end together. `rows` has each miss's
  // rows, most first: the link costs the same for any number, so it takes those.
  [[nodiscard]] int CountToFetch(std::span<const int> rows, size_t record_bytes,
                                 double link_backlog) const;
};

}  // namespace spillway
