#include "server/service/admission/ticket.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/sizes.h"
#include "engine/text/grammar/work_budget.h"

namespace spillway {
namespace {

// Every request is charged this much besides what it holds.
constexpr size_t kRequestOverheadBytes = 16 * kKiB;
// Smaller changes, such as each token of a stream, need not go to the account.
constexpr size_t kChargeGranule = 8 * kKiB;

std::atomic<uint64_t> tickets_issued = 0;

}  // namespace

Ticket::Ticket(std::shared_ptr<MemoryAccount> account, uint64_t client, std::string key_name)
    : account_(std::move(account)),
      owner_{client, ++tickets_issued},
      key_name_(std::move(key_name)) {}

Ticket::~Ticket() {
  if (charged_ > 0) account_->Charge(*this, 0, /*force=*/true).IgnoreError();
}

absl::Status Ticket::Hold(Use use, size_t bytes) {
  const std::scoped_lock lock(held_mutex_);
  return SetLocked(use, bytes, /*force=*/false);
}

absl::Status Ticket::HoldMore(Use use, int64_t bytes) {
  const std::scoped_lock lock(held_mutex_);
  const auto before = static_cast<int64_t>(held_.at(static_cast<size_t>(use)));
  return SetLocked(use, std::max<int64_t>(before + bytes, 0), /*force=*/false);
}

void Ticket::ForceHold(Use use, size_t bytes) {
  const std::scoped_lock lock(held_mutex_);
  SetLocked(use, bytes, /*force=*/true).IgnoreError();
}

size_t Ticket::held(Use use) const {
  const std::scoped_lock lock(held_mutex_);
  return held_.at(static_cast<size_t>(use));
}

absl::Status Ticket::SetLocked(Use use, size_t bytes, bool force) {
  size_t& held = held_.at(static_cast<size_t>(use));
  if (bytes == held) return absl::OkStatus();
  const size_t total = std::reduce(held_.begin(), held_.end()) - held + bytes;
  const size_t charge = kRequestOverheadBytes + total / kChargeGranule * kChargeGranule;
  if (charge != charged_) SPILLWAY_RETURN_IF_ERROR(account_->Charge(*this, charge, force));
  held = bytes;
  return absl::OkStatus();
}

absl::Status Ticket::RunMetered(Use use, std::chrono::nanoseconds time,
                                const std::function<absl::Status()>& work) {
  const WorkAllowance allowance(time, [&](int64_t bytes) {
    SPILLWAY_RETURN_IF_ERROR(status());
    return HoldMore(use, bytes);
  });
  absl::Status outcome = work();
  if (outcome.ok()) return outcome;
  SPILLWAY_RETURN_IF_ERROR(allowance.refusal());
  return allowance.out_of_time() ? absl::AbortedError("the work needs more time") : outcome;
}

void Ticket::End(absl::Status error) {
  const std::scoped_lock lock(end_mutex_);
  if (!evicted_) end_.Update(std::move(error));
}

absl::Status Ticket::status() const {
  const std::scoped_lock lock(end_mutex_);
  if (!end_.ok() || !evicted_) return end_;
  return absl::ResourceExhaustedError(
      "the server ran short of memory for requests, and this one was the slowest or the largest; "
      "send or read it faster, ask for less, or try again later");
}

}  // namespace spillway
