#include "engine/experts/cache/expert_slots.h"

#include <algorithm>
#include <utility>

namespace spillway {

ExpertSlots::ExpertSlots(Device& device, Region& region, HostTier& host, const ExpertLayout& layout,
                         SlotPools pools, const ExpertPolicy& policy, CostModel& transfer_cost)
    : device_(device),
      region_(region),
      host_(host),
      layout_(layout),
      transfer_cost_(transfer_cost),
      tables_(policy, layout, std::move(pools)),
      arriving_(layout.records()) {}

ExpertSlots::~ExpertSlots() {
  for (const PendingFetch& fetch : fetches_) fetch.transfer->Wait().IgnoreError();
}

double ExpertSlots::BacklogSeconds() const {
  if (fetches_.empty()) return 0;
  return std::max(0.0, std::chrono::duration<double>(transfers_done_at_ - Clock::now()).count());
}

absl::Status ExpertSlots::Fetch(std::span<const RecordId> records, bool may_keep) {
  SPILLWAY_RETURN_IF_ERROR(host_.Acquire(records, may_keep));
  const double backlog = BacklogSeconds();
  PendingFetch& fetch =
      fetches_.emplace_back(PendingFetch{.records = {records.begin(), records.end()}});
  pieces_.clear();
  for (const RecordId record : records) {
    tables_.Of(record).Claim(record, may_keep);
    arriving_[record] = &fetch;
    pieces_.push_back(
        {Address(tables_.SlotOf(record)), host_.Address(record), layout_.BytesOf(record)});
    fetch.bytes += layout_.BytesOf(record);
  }
  const std::chrono::duration<double> expected(
      backlog + transfer_cost_.Seconds(TransferAmounts(fetch.bytes)));
  transfers_done_at_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(expected);
  fetch.transfer = device_.StartTransfer(pieces_);
  fetched_bytes_ += fetch.bytes;
  return absl::OkStatus();
}

const std::byte* ExpertSlots::Await(RecordId record) {
  PendingFetch* fetch = arriving_[record];
  if (fetch != nullptr && !std::exchange(fetch->awaited, true)) device_.Await(*fetch->transfer);
  return Address(tables_.SlotOf(record));
}

absl::Status ExpertSlots::ReapFinished() {
  while (!fetches_.empty() && fetches_.front().transfer->seconds())
    SPILLWAY_RETURN_IF_ERROR(ReapOldest());
  return absl::OkStatus();
}

absl::Status ExpertSlots::ReapOldest() {
  const PendingFetch& fetch = fetches_.front();
  SPILLWAY_RETURN_IF_ERROR(fetch.transfer->Wait());
  transfer_cost_.Learn(TransferAmounts(fetch.bytes), fetch.transfer->seconds().value_or(0));
  for (const RecordId record : fetch.records) {
    arriving_[record] = nullptr;
    tables_.Release(record);
    host_.Release(record);
  }
  fetches_.pop_front();
  return absl::OkStatus();
}

bool ExpertSlots::Resize(int slots) {
  const SlotPools& pools = tables_.pools();
  if (!region_.GrowTo(pools.OffsetOf(slots))) return false;
  for (const SlotTable::Move& move : tables_.Resize(slots))
    device_.Copy(Address(move.to), Address(move.from), pools.BytesOf(move.from));
  // A device that fails here fails the next step too, which reports it.
  device_.InsertFence()->Wait().IgnoreError();
  region_.ShrinkTo(tables_.bytes());
  return true;
}

}  // namespace spillway
