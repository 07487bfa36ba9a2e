// The cache during one layer: which record is computed where, and in what order.

#include <algorithm>
#include <chrono>
#include <numeric>

#include "engine/experts/cache/expert_cache.h"

namespace spillway {
namespace {

// Fetches go in waves, so that one is computed while the next arrive. A long prompt therefore
// passes through this few bytes of the cache, and leaves the rest alone.
constexpr size_t kWaveBytes = 32 * kMiB;
constexpr size_t kMostWaves = 3;
// In a small cache, the waves together take no more than one slot in this many.
constexpr size_t kSlotsPerWaveSlot = 8;

// About the time from one layer's experts to the next one's routing.
constexpr double kSecondsBetweenLayers = 50e-6;

// Beyond this many choices for each expert, a step needs them all and says little about the next.
constexpr int kPromptChoicesPerExpert = 8;

}  // namespace

int ExpertCache::ExpertOf(RecordId record) const {
  return record / parts_.layout.slices % parts_.layout.experts;
}

bool ExpertCache::decoding() const {
  return rows_ * parts_.top_k <= kPromptChoicesPerExpert * parts_.layout.experts;
}

bool ExpertCache::WantsPrediction(int layer) const {
  // A step with as many choices as experts keeps the link busy anyway.
  return parts_.options.prefetch && parts_.options.misses != MissPath::kCpu &&
         slots_.table().size() > 0 && layer + 1 < parts_.layout.layers() &&
         rows_ * parts_.top_k < parts_.layout.experts;
}

absl::Status ExpertCache::Compute(int layer, const ExpertsOp& op, Fence& routed, Fence* predicted,
                                  CombineOp& combine) {
  layer_ = layer;
  op_ = op;
  SPILLWAY_RETURN_IF_ERROR(slots_.ReapFinished());
  SPILLWAY_RETURN_IF_ERROR(routed.Wait());
  const auto start = std::chrono::steady_clock::now();
  const auto elapsed = [&] {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  while (!waves_.empty()) ReleaseOldestWave();
  SPILLWAY_RETURN_IF_ERROR(slots_.ReapFinished());

  CountChoices();
  SortNeeds();
  SplitMisses();
  const bool fetches = !to_fetch_.empty();
  SPILLWAY_RETURN_IF_ERROR(Dispatch(combine));
  const double fetched_after = fetches ? elapsed() + slots_.BacklogSeconds() : 0;
  SPILLWAY_RETURN_IF_ERROR(UseIdleLink(predicted));
  SPILLWAY_RETURN_IF_ERROR(FinishOnHost());

  if (!misses_.empty()) totals_.stalled_seconds += std::max(elapsed(), fetched_after);
  totals_.evictions = slots_.table().evictions();
  totals_.fetched_bytes = slots_.fetched_bytes();
  const std::scoped_lock lock(published_mutex_);
  published_ = totals_;
  return absl::OkStatus();
}

void ExpertCache::CountChoices() {
  const std::span<const Choice> choices(choices_, static_cast<size_t>(rows_) * parts_.top_k);
  counts_.assign(parts_.layout.experts, 0);
  for (const Choice& choice : choices) ++counts_[choice.expert];
  first_places_.resize(counts_.size());
  std::exclusive_scan(counts_.begin(), counts_.end(), first_places_.begin(), 0);
  parts_.policy->Observe(layer_, counts_, rows_);
  if (rows_ == 1) trace_.Add(layer_, parts_.layout.layers(), choices);

  if (predicted_layer_ != layer_) return;
  totals_.predictions += prediction_.size();
  for (size_t i = 0; i < prediction_.size(); ++i) {
    const auto row = choices.subspan(i / parts_.top_k * parts_.top_k, parts_.top_k);
    totals_.correct_predictions += std::ranges::count(row, prediction_[i].expert, &Choice::expert);
  }
}

// Every hit is held before any miss claims a slot.
void ExpertCache::SortNeeds() {
  hits_.clear();
  arriving_.clear();
  misses_.clear();
  SlotTable& table = slots_.table();
  const int slices = parts_.layout.slices;
  for (int expert = 0; expert < parts_.layout.experts; ++expert) {
    for (int slice = 0; counts_[expert] > 0 && slice < slices; ++slice) {
      const RecordId record = (layer_ * parts_.layout.experts + expert) * slices + slice;
      const int slot = table.Find(record);
      if (slot == kNoSlot) {
        misses_.push_back(record);
        continue;
      }
      table.Hold(slot);
      if (decoding()) table.NoteHit(slot);
      (slots_.IsArriving(slot) ? arriving_ : hits_).push_back(record);
    }
  }
  totals_.hits += hits_.size() + arriving_.size();
}

void ExpertCache::SplitMisses() {
  // Among equals the hotter one is fetched, since that may earn it a place.
  std::ranges::sort(misses_, std::greater(), [&](RecordId record) {
    return std::tuple(RowsOf(record), parts_.policy->Score(record / parts_.layout.slices), -record);
  });
  size_t fetched = host_input_ == nullptr ? misses_.size() : 0;
  if (host_input_ != nullptr && parts_.options.misses == MissPath::kAuto &&
      slots_.table().size() > 0 && !misses_.empty()) {
    std::vector<int> rows(misses_.size());
    std::ranges::transform(misses_, rows.begin(), [&](RecordId record) { return RowsOf(record); });
    fetched = costs_.CountToFetch(rows, record_bytes(), slots_.BacklogSeconds());
    if (fetched == 0) costs_.link.GrowHopeful();
    if (fetched == misses_.size() && rows.back() == 1) costs_.host.GrowHopeful();
  }
  to_fetch_ = std::span(misses_).first(fetched);
  for_host_ = std::span(misses_).subspan(fetched);
  totals_.fetched_misses += to_fetch_.size();
  totals_.host_misses += for_host_.size();
}

// Sets the CPU going, then the link, then the device. Small tiers take their share in turns.
absl::Status ExpertCache::Dispatch(CombineOp& combine) {
  HostTier& host = *parts_.host;
  const size_t wave_slots = slots_.table().size() / (kSlotsPerWaveSlot * kMostWaves);
  const auto wave_records =
      static_cast<int>(std::max<size_t>(std::min(kWaveBytes / record_bytes(), wave_slots), 1));
  bool hits_queued = false;
  while (!hits_queued || !to_fetch_.empty() || !for_host_.empty()) {
    const int host_share = to_fetch_.empty() ? host.room() : CeilDiv(host.room(), 2);
    const int on_host =
        worker_->busy() ? 0 : std::min(static_cast<int>(for_host_.size()), host_share);
    if (on_host > 0) SPILLWAY_RETURN_IF_ERROR(StartOnHost(on_host, combine));

    const int fetching = waves_.size() >= kMostWaves
                             ? 0
                             : std::min({static_cast<int>(to_fetch_.size()), wave_records,
                                         slots_.table().unheld(), host.room()});
    if (fetching > 0) SPILLWAY_RETURN_IF_ERROR(FetchWave(fetching));

    if (!hits_queued) QueueWave(hits_);
    if (hits_queued && on_host == 0 && fetching == 0) SPILLWAY_RETURN_IF_ERROR(AwaitRoom());
    hits_queued = true;
    QueueWave(arriving_);
    arriving_.clear();
  }
  return absl::OkStatus();
}

absl::Status ExpertCache::StartOnHost(int count, CombineOp& combine) {
  on_host_ = for_host_.first(count);
  for_host_ = for_host_.subspan(count);
  SPILLWAY_RETURN_IF_ERROR(parts_.host->Acquire(on_host_, decoding()));
  HostWorker::Task& task = worker_->task();
  task = {.format = op_.format,
          .activation = op_.activation,
          .experts = parts_.layout.experts,
          .rows = rows_,
          .top_k = parts_.top_k,
          .choices = choices_,
          .input = host_input_,
          .sums = host_sums_,
          .clears_sums = combine.extra == nullptr};
  int rows = 0;
  for (const RecordId record : on_host_) {
    const int index = record % parts_.layout.layer_records();
    task.records.push_back({index, parts_.host->Address(record)});
    combine.skipped.insert(index);
    rows += RowsOf(record);
  }
  worker_->Start();
  combine.extra = host_sums_;
  host_amounts_ = HostAmounts(record_bytes(), count, rows);
  return absl::OkStatus();
}

absl::Status ExpertCache::FinishOnHost() {
  if (!worker_->busy()) return absl::OkStatus();
  const std::chrono::duration<double> expected(costs_.host.Seconds(host_amounts_));
  SPILLWAY_ASSIGN_OR_RETURN(const double seconds,
                            worker_->Finish(parts_.options.patience + 20 * expected));
  costs_.host.Learn(host_amounts_, seconds);
  for (const RecordId record : on_host_) parts_.host->Release(record);
  return absl::OkStatus();
}

absl::Status ExpertCache::FetchWave(int count) {
  const std::span<const RecordId> records = to_fetch_.first(count);
  to_fetch_ = to_fetch_.subspan(count);
  SPILLWAY_RETURN_IF_ERROR(slots_.Fetch(records, decoding()));
  for (const RecordId record : records) {
    slots_.table().Hold(slots_.table().Find(record));
    arriving_.push_back(record);
  }
  return absl::OkStatus();
}

void ExpertCache::QueueWave(std::span<const RecordId> held) {
  if (held.empty()) return;
  Wave& wave = waves_.emplace_back();
  jobs_.clear();
  for (const RecordId record : held) {
    const int slot = wave.slots.emplace_back(slots_.table().Find(record));
    AddJobs(jobs_, slots_.Await(slot), record % parts_.layout.slices,
            first_places_[ExpertOf(record)], RowsOf(record), op_.job_rows);
  }
  op_.jobs = jobs_;
  parts_.device.Run(op_);
  if (!to_fetch_.empty()) wave.done = parts_.device.InsertFence();
}

// Waits for whatever holds the slots that Dispatch lacks.
absl::Status ExpertCache::AwaitRoom() {
  const bool host_is_full = parts_.host->room() == 0;
  if (!to_fetch_.empty() && !host_is_full && !waves_.empty()) {
    SPILLWAY_RETURN_IF_ERROR(waves_.front().done->Wait());
    ReleaseOldestWave();
    return slots_.ReapFinished();
  }
  if (slots_.fetching() && (host_is_full || !to_fetch_.empty())) return slots_.ReapOldest();
  SPILLWAY_CHECK(worker_->busy());
  return FinishOnHost();
}

void ExpertCache::ReleaseOldestWave() {
  for (const int slot : waves_.front().slots) slots_.table().Release(slot);
  waves_.pop_front();
}

// Until the next layer is routed, the link brings what that layer is likely to miss, and then
// records that the CPU had to compute but that deserve a slot.
absl::Status ExpertCache::UseIdleLink(Fence* predicted) {
  SlotTable& table = slots_.table();
  const double on_host = worker_->busy() ? costs_.host.Seconds(host_amounts_) : 0;
  const double idle = std::max(0.0, on_host - slots_.BacklogSeconds()) + kSecondsBetweenLayers;
  const auto fitting =
      static_cast<int>(std::min(idle / costs_.link.Seconds(LinkAmounts(record_bytes())), 1e3));
  const auto room = [&](int wanted) {
    return static_cast<size_t>(std::min({wanted, table.unheld(), parts_.host->room()}));
  };

  std::vector<RecordId> wanted;
  if (predicted != nullptr) {
    SPILLWAY_RETURN_IF_ERROR(predicted->Wait());
    AddPredictedMisses(wanted);
    wanted.resize(std::min(wanted.size(), room(fitting + 1)));
    totals_.prefetches += wanted.size();
    if (!wanted.empty()) SPILLWAY_RETURN_IF_ERROR(slots_.Fetch(wanted, false));
  }
  // One record may run over into the next layer, but only on a link with nothing else to do.
  int left = slots_.fetching() ? fitting - static_cast<int>(wanted.size()) : std::max(fitting, 1);
  for (const RecordId record : misses_) {
    if (left <= 0 || room(1) == 0 || !decoding()) break;
    if (table.Find(record) != kNoSlot || !parts_.host->Has(record) || !table.WouldKeep(record))
      continue;
    SPILLWAY_RETURN_IF_ERROR(slots_.Fetch({&record, 1}, true));
    --left;
  }
  return absl::OkStatus();
}

// Surest first. A guess is not worth a read from the disk.
void ExpertCache::AddPredictedMisses(std::vector<RecordId>& wanted) {
  predicted_layer_ = layer_ + 1;
  prediction_.assign(predicted_, predicted_ + static_cast<size_t>(rows_) * parts_.top_k);
  for (int rank = 0; rank < parts_.top_k; ++rank) {
    for (int row = 0; row < rows_; ++row) {
      const int expert =
          predicted_layer_ * parts_.layout.experts + prediction_[row * parts_.top_k + rank].expert;
      for (int slice = 0; slice < parts_.layout.slices; ++slice) {
        const RecordId record = expert * parts_.layout.slices + slice;
        if (slots_.table().Find(record) == kNoSlot && parts_.host->Has(record) &&
            std::ranges::count(wanted, record) == 0) {
          wanted.push_back(record);
        }
      }
    }
  }
}

}  // namespace spillway
