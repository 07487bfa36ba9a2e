#include "engine/experts/cache/layer_executor.h"

#include <algorithm>

#include "base/sizes.h"

namespace spillway {
namespace {

constexpr size_t kWaveBytes = 32 * kMiB;
constexpr size_t kMaxWaves = 3;
// In a small cache, the waves together take no more than one slot in this many.
constexpr size_t kSlotsPerWaveSlot = 8;
// A pool that serves few layers gives them more of its own, or their waves would be tiny.
constexpr size_t kPoolSlotsPerWaveSlot = 2;

}  // namespace

// Each round starts the CPU, then a transfer, then the device. More than one round is needed when
// the misses exceed a wave or the host tier's room.
absl::Status LayerExecutor::Start(const LayerPlan& plan, const StepStaging& step,
                                  const ExpertsOp& op, CombineOp& combine) {
  op_ = op;
  to_fetch_ = plan.to_fetch;
  for_host_ = plan.for_host;
  next_wave_ = plan.arriving;
  const SlotTable& table = slots_.tables().OfLayer(plan.layer);
  const size_t wave_slots =
      std::min(slots_.tables().size() / kSlotsPerWaveSlot, table.size() / kPoolSlotsPerWaveSlot) /
      kMaxWaves;
  const auto wave_records =
      static_cast<int>(std::max<size_t>(std::min(kWaveBytes / plan.record_bytes, wave_slots), 1));
  bool hits_queued = false;
  while (!hits_queued || !to_fetch_.empty() || !for_host_.empty()) {
    const int host_share = CeilDiv(host_.room(plan.layer), to_fetch_.empty() ? 1 : 2);
    const int on_host =
        worker_.busy() ? 0 : std::min(static_cast<int>(for_host_.size()), host_share);
    if (on_host > 0) SPILLWAY_RETURN_IF_ERROR(StartOnHost(on_host, plan, step, combine));

    const int fetching = waves_.size() >= kMaxWaves
                             ? 0
                             : std::min({static_cast<int>(to_fetch_.size()), wave_records,
                                         table.unheld(), host_.room(plan.layer)});
    if (fetching > 0) SPILLWAY_RETURN_IF_ERROR(FetchWave(fetching, plan.may_keep));

    if (!hits_queued) QueueWave(plan.hits, plan);
    if (hits_queued && on_host == 0 && fetching == 0)
      SPILLWAY_RETURN_IF_ERROR(AwaitRoom(plan.layer));
    hits_queued = true;
    QueueWave(next_wave_, plan);
    next_wave_.clear();
  }
  return absl::OkStatus();
}

double LayerExecutor::ExpectedHostSeconds() const {
  return worker_.busy() ? host_cost_.Seconds(host_amounts_) : 0;
}

absl::Status LayerExecutor::FinishOnHost() {
  if (!worker_.busy()) return absl::OkStatus();
  const std::chrono::duration<double> expected(ExpectedHostSeconds());
  SPILLWAY_ASSIGN_OR_RETURN(const double seconds, worker_.Finish(stall_timeout_ + 20 * expected));
  host_cost_.Learn(host_amounts_, seconds);
  for (const RecordId record : on_host_) host_.Release(record);
  return absl::OkStatus();
}

void LayerExecutor::ReleaseWaves() {
  while (!waves_.empty()) ReleaseOldestWave();
}

absl::Status LayerExecutor::StartOnHost(int count, const LayerPlan& plan, const StepStaging& step,
                                        CombineOp& combine) {
  on_host_ = for_host_.first(count);
  for_host_ = for_host_.subspan(count);
  SPILLWAY_RETURN_IF_ERROR(host_.Acquire(on_host_, plan.may_keep));
  HostWorker::Task& task = worker_.task();
  task = {.format = op_.format,
          .activation = op_.activation,
          .experts = layout_.experts,
          .rows = step.rows,
          .top_k = step.top_k,
          .choices = step.choices.data(),
          .input = step.host_input,
          .sums = step.host_sums,
          .clears_sums = combine.extra == nullptr};
  int rows = 0;
  for (const RecordId record : on_host_) {
    const int index = record % layout_.layer_records();
    task.records.push_back({index, host_.Address(record)});
    combine.skipped.insert(index);
    rows += plan.rows[layout_.ExpertOf(record)];
  }
  worker_.Start();
  combine.extra = step.host_sums;
  host_amounts_ = HostAmounts(plan.record_bytes, count, rows);
  return absl::OkStatus();
}

absl::Status LayerExecutor::FetchWave(int count, bool may_keep) {
  const std::span<const RecordId> records = to_fetch_.first(count);
  to_fetch_ = to_fetch_.subspan(count);
  SPILLWAY_RETURN_IF_ERROR(slots_.Fetch(records, may_keep));
  for (const RecordId record : records) {
    slots_.tables().Hold(record);
    next_wave_.push_back(record);
  }
  return absl::OkStatus();
}

void LayerExecutor::QueueWave(std::span<const RecordId> held, const LayerPlan& plan) {
  if (held.empty()) return;
  Wave& wave = waves_.emplace_back();
  wave.records.assign(held.begin(), held.end());
  jobs_.clear();
  for (const RecordId record : held) {
    const int expert = layout_.ExpertOf(record);
    AddJobs(jobs_, slots_.Await(record), record % layout_.slices, plan.first_places[expert],
            plan.rows[expert], op_.job_rows);
  }
  op_.jobs = jobs_;
  device_.Run(op_);
  if (!to_fetch_.empty()) wave.done = device_.InsertFence();
}

// A round that could start nothing waits for the wave, transfer or task that holds what it lacks.
absl::Status LayerExecutor::AwaitRoom(int layer) {
  const bool host_is_full = host_.room(layer) == 0;
  if (!to_fetch_.empty() && !host_is_full && !waves_.empty()) {
    SPILLWAY_RETURN_IF_ERROR(waves_.front().done->Wait());
    ReleaseOldestWave();
    return slots_.ReapFinished();
  }
  if (slots_.fetching() && (host_is_full || !to_fetch_.empty())) return slots_.ReapOldest();
  SPILLWAY_CHECK(worker_.busy());
  return FinishOnHost();
}

void LayerExecutor::ReleaseOldestWave() {
  for (const RecordId record : waves_.front().records) slots_.tables().Release(record);
  waves_.pop_front();
}

}  // namespace spillway
