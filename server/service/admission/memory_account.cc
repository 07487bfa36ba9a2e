#include "server/service/admission/memory_account.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/sizes.h"
#include "server/service/admission/ticket.h"

namespace spillway {
namespace {

// Even a fast client needs a moment for a large body or reply.
constexpr std::chrono::seconds kClientGrace(1);
// A smaller request does not wait for evicted ones to end, and the memory that it frees is soon
// reused.
constexpr size_t kLargeRequestBytes = kMiB;

absl::Status MemoryIsFull() {
  return absl::ResourceExhaustedError(
      "other requests hold the server's memory for requests; try again shortly");
}

// Under `ulimit -v` or strict overcommit, an allocation fails long before the account is full. That
// cannot always be survived, since destroying a JSON tree allocates too.
bool SystemWouldGrant(size_t bytes) {
  void* trial = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return trial != MAP_FAILED && munmap(trial, bytes) == 0;
}

}  // namespace

absl::Status MemoryAccount::Charge(Ticket& ticket, size_t bytes, bool force) {
  const std::scoped_lock lock(mutex_);
  const size_t before = ticket.charged_;
  if (bytes > before && !force) {
    if (ticket.evicted_) return ticket.status();
    if (bytes > limit_) {
      return InvalidArgument(
          "the request needs more than the {} of host memory that --max-queue-bytes allows; send "
          "less, or ask for less",
          FormatBytes(limit_));
    }
    if (bytes / kLargeRequestBytes > before / kLargeRequestBytes &&
        !SystemWouldGrant(used_ + bytes - before)) {
      return absl::ResourceExhaustedError(
          "the system has too little memory left for this request; send less, or try again later");
    }
    SPILLWAY_RETURN_IF_ERROR(MakeRoom(ticket, bytes - before));
    // The evicted requests have not ended yet, so this one has to be retried.
    if (bytes > kLargeRequestBytes && used_ + bytes - before > limit_ + limit_ / 4) {
      return MemoryIsFull();
    }
  }

  const size_t change = bytes - before;  // may wrap, as may the sums that it goes into
  if (ticket.evicted_) {
    evicted_bytes_ += change;
  } else {
    shares_.Add(ticket.owner(), static_cast<int64_t>(change));
    if (before == 0) holders_[ticket.owner().request] = &ticket;
    if (bytes == 0) holders_.erase(ticket.owner().request);
  }
  used_ += change;
  if (before > std::max(bytes, kLargeRequestBytes)) released_ += before - bytes;
  ticket.charged_ = bytes;
  return absl::OkStatus();
}

absl::Status MemoryAccount::MakeRoom(const Ticket& requester, size_t growth) {
  size_t remaining = used_ - evicted_bytes_ + growth;
  if (remaining <= limit_) return absl::OkStatus();

  std::vector<Ticket*> victims;
  const auto choose = [&](Ticket* victim) {
    victims.push_back(victim);
    shares_.Add(victim->owner(), -static_cast<int64_t>(victim->charged_));
    remaining -= victim->charged_;
  };
  for (Ticket* slow : SlowHolders(requester)) {
    if (remaining > limit_) choose(slow);
  }
  while (remaining > limit_) {
    const auto larger =
        shares_.FindVictim(requester.owner(), static_cast<int64_t>(growth), /*times=*/2);
    if (!larger) break;
    choose(holders_.at(larger->request));
  }

  // Nothing is evicted unless that frees enough.
  const bool enough = remaining <= limit_;
  for (Ticket* victim : victims) {
    if (enough) {
      victim->evicted_ = true;
      evicted_bytes_ += victim->charged_;
      holders_.erase(victim->owner().request);
    } else {
      shares_.Add(victim->owner(), static_cast<int64_t>(victim->charged_));
    }
  }
  return enough ? absl::OkStatus() : MemoryIsFull();
}

// Returns the requests that have waited too long for their clients, slowest first. A client that
// holds more memory may not evict the slow requests of one that holds less.
std::vector<Ticket*> MemoryAccount::SlowHolders(const Ticket& requester) const {
  const Ticket::Clock::time_point overdue = Ticket::Clock::now() - kClientGrace;
  std::vector<std::pair<Ticket::Clock::time_point, Ticket*>> slow;
  for (const auto& [request, holder] : holders_) {
    const Ticket::Clock::time_point since = holder->waiting_since_;
    const bool smaller_client = holder->owner().client != requester.owner().client &&
                                shares_.HoldsMore(requester.owner(), holder->owner());
    if (since < overdue && holder != &requester && !smaller_client)
      slow.emplace_back(since, holder);
  }
  std::ranges::sort(slow);
  std::vector<Ticket*> tickets;
  tickets.reserve(slow.size());
  for (const auto& [since, holder] : slow) tickets.push_back(holder);
  return tickets;
}

}  // namespace spillway
