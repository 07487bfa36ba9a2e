#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace spillway {

// On whose behalf something is held. Later requests have higher numbers.
struct Party {
  uint64_t client = 0;
  uint64_t request = 0;

  auto operator<=>(const Party&) const = default;
};

// Who holds how much of something scarce, and who has to give way. Clients have equal claims, and
// so do the requests of one client, since many people may stand behind one address.
class FairShare {
 public:
  // A negative amount gives back.
  void Add(Party party, int64_t amount);

  [[nodiscard]] int64_t HeldByRequest(Party party) const;

  // Whether `holder` has more than `times` what `asker` would have with `amount` more.
  [[nodiscard]] bool HoldsMore(Party holder, Party asker, int64_t amount = 0, int times = 1) const;
  // A request that holds more in that sense, and so should give way: the largest one of the richest
  // client, or else of the asker's own. Of equals it is the latest.
  [[nodiscard]] std::optional<Party> WhoYields(Party asker, int64_t amount, int times = 1) const;

 private:
  // Amounts by number, which also knows the largest.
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
