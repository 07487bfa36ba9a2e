#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace spillway {

// The client and request on whose behalf something is held. Later requests have higher numbers.
struct Owner {
  uint64_t client = 0;
  uint64_t request = 0;

  auto operator<=>(const Owner&) const = default;
};

// Tracks how much of a scarce resource each owner holds, to choose who loses some. Clients have
// equal claims, and so do the requests of one client, since many people may share one address.
class FairShare {
 public:
  // A negative amount releases.
  void Add(Owner owner, int64_t amount);

  [[nodiscard]] int64_t HeldByRequest(Owner owner) const;

  // Tells whether `holder` has more than `times` what `asker` would have with `amount` more.
  [[nodiscard]] bool HoldsMore(Owner holder, Owner asker, int64_t amount = 0, int times = 1) const;
  // Finds a request that holds more in that sense: the largest of the client that holds most, or
  // else of the asker's own client. Of equally large ones, it takes the latest.
  [[nodiscard]] std::optional<Owner> FindVictim(Owner asker, int64_t amount, int times = 1) const;

 private:
  // The amounts of clients or requests by their number, also sorted by size.
  class Ranking {
   public:
    void Add(uint64_t number, int64_t amount);
    [[nodiscard]] int64_t Of(uint64_t number) const;
    [[nodiscard]] bool empty() const { return amounts_.empty(); }
    [[nodiscard]] uint64_t largest() const { return ranked_.rbegin()->second; }

   private:
    std::map<uint64_t, int64_t> amounts_;
    std::set<std::pair<int64_t, uint64_t>> ranked_;
  };

  Ranking clients_;
  std::map<uint64_t, Ranking> requests_;  // of each client
};

}  // namespace spillway
