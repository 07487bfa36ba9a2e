#include "server/batcher/fair_share.h"

namespace spillway {

void FairShare::Ranking::Add(uint64_t number, int64_t amount) {
  int64_t& held = amounts_[number];
  ranked_.erase({held, number});
  held += amount;
  if (held == 0) {
    amounts_.erase(number);
  } else {
    ranked_.emplace(held, number);
  }
}

int64_t FairShare::Ranking::Of(uint64_t number) const {
  const auto found = amounts_.find(number);
  return found == amounts_.end() ? 0 : found->second;
}

void FairShare::Add(Owner owner, int64_t amount) {
  clients_.Add(owner.client, amount);
  Ranking& requests = requests_[owner.client];
  requests.Add(owner.request, amount);
  if (requests.empty()) requests_.erase(owner.client);
}

int64_t FairShare::HeldByRequest(Owner owner) const {
  const auto found = requests_.find(owner.client);
  return found == requests_.end() ? 0 : found->second.Of(owner.request);
}

bool FairShare::HoldsMore(Owner holder, Owner asker, int64_t amount, int times) const {
  if (holder == asker) return false;
  if (holder.client != asker.client) {
    return clients_.Of(holder.client) > times * (clients_.Of(asker.client) + amount);
  }
  return HeldByRequest(holder) > times * (HeldByRequest(asker) + amount);
}

std::optional<Owner> FairShare::FindVictim(Owner asker, int64_t amount, int times) const {
  if (clients_.empty()) return std::nullopt;
  for (const uint64_t client : {clients_.largest(), asker.client}) {
    const auto requests = requests_.find(client);
    if (requests == requests_.end()) continue;
    const Owner largest = {client, requests->second.largest()};
    if (HoldsMore(largest, asker, amount, times)) return largest;
  }
  return std::nullopt;
}

}  // namespace spillway
