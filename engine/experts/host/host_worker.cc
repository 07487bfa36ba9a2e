#include "engine/experts/host/host_worker.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/progress.h"

namespace spillway {
namespace {

using WorkerClock = std::chrono::steady_clock;

// Waking a sleeping thread takes as long as a small task, so both sides poll for a while first.
constexpr auto kPollTime = std::chrono::milliseconds(2);
constexpr int kHostJobRows = 64;
constexpr size_t kKeptBufferBytes = 128 * kMiB;

size_t OutputBytes(const ExpertFormat& format, int choices) {
  return RoundUp(sizeof(float) * format.slices * choices * format.hidden_size, 64);
}

}  // namespace

void AddJobs(std::vector<ExpertJob>& jobs, const std::byte* record, int slice, int first_place,
             int rows, int job_rows) {
  for (int done = 0; done < rows; done += job_rows) {
    jobs.push_back({record, first_place + done,
                    static_cast<int16_t>(std::min(job_rows, rows - done)),
                    static_cast<int16_t>(slice)});
  }
}

HostWorker::HostWorker(std::unique_ptr<Device> device)
    : device_(std::move(device)), thread_([this] { Work(); }) {}

HostWorker::~HostWorker() {
  while (!AwaitChange(State::kWorking, std::chrono::hours(1))) {
  }
  SetState(State::kStopping);
  thread_.join();
}

bool HostWorker::Prepare(const ExpertFormat& format, int choices) {
  const size_t bytes = OutputBytes(format, choices) + device_->ExpertsWorkspace(format, choices);
  // What a long prompt needed is given back, since no budget counts it.
  const bool oversized = buffer_bytes_ > kKeptBufferBytes && bytes < buffer_bytes_ / 8;
  if (bytes <= buffer_bytes_ && !oversized) return true;
  absl::StatusOr<Buffer> buffers = device_->AllocateBytes(bytes);
  if (!buffers.ok()) return false;
  buffers_ = *std::move(buffers);
  buffer_bytes_ = bytes;
  return true;
}

void HostWorker::Start() {
  started_ = true;
  SetState(State::kWorking);
}

absl::StatusOr<double> HostWorker::Finish(std::chrono::duration<double> timeout) {
  for (uint64_t progress = ProgressCount(); !AwaitChange(State::kWorking, timeout);) {
    if (std::exchange(progress, ProgressCount()) != ProgressCount()) continue;
    return absl::InternalError(
        fmt::format("the CPU has made no progress on a layer's experts in {:.0f} s; check the "
                    "host for swapping, then restart",
                    timeout.count()));
  }
  started_ = false;
  return seconds_;
}

void HostWorker::Work() {
  while (true) {
    if (!AwaitChange(State::kIdle, std::chrono::hours(1))) continue;
    if (state_ == State::kStopping) return;
    const auto start = WorkerClock::now();
    Compute();
    seconds_ = std::chrono::duration<double>(WorkerClock::now() - start).count();
    SetState(State::kIdle);
  }
}

void HostWorker::Compute() {
  const ExpertFormat& format = task_.format;
  const int choices = task_.rows * task_.top_k;
  ends_.assign(task_.experts + 1, 0);
  for (int i = 0; i < choices; ++i) ++ends_[task_.choices[i].expert + 1];
  std::partial_sum(ends_.begin(), ends_.end(), ends_.begin());
  places_.resize(choices);
  place_rows_.resize(choices);
  for (int i = 0; i < choices; ++i) {
    places_[i] = ends_[task_.choices[i].expert]++;
    place_rows_[places_[i]] = i / task_.top_k;
  }

  RecordSet skipped;
  jobs_.clear();
  for (const Record& record : task_.records) {
    const int expert = record.index / format.slices;
    const int first_place = expert == 0 ? 0 : ends_[expert - 1];
    AddJobs(jobs_, record.address, record.index % format.slices, first_place,
            ends_[expert] - first_place, kHostJobRows);
    skipped.insert(record.index);
  }
  for (uint32_t& word : skipped.words) word = ~word;

  auto* outputs = reinterpret_cast<float*>(buffers_.get());
  device_->Run(ExpertsOp{.format = format,
                         .activation = task_.activation,
                         .choices = choices,
                         .job_rows = std::min(task_.rows, kHostJobRows),
                         .input = {task_.input, DType::kF16, format.hidden_size},
                         .place_rows = place_rows_.data(),
                         .jobs = jobs_,
                         .outputs = outputs,
                         .workspace = buffers_.get() + OutputBytes(format, choices)});
  if (task_.clears_sums)
    std::fill_n(task_.sums, static_cast<size_t>(task_.rows) * format.hidden_size, 0.0F);
  device_->Run(CombineOp{.rows = task_.rows,
                         .width = format.hidden_size,
                         .top_k = task_.top_k,
                         .slices = format.slices,
                         .choices = task_.choices,
                         .places = places_.data(),
                         .outputs = outputs,
                         .skipped = skipped,
                         .residual = task_.sums});
}

void HostWorker::SetState(State state) {
  {
    const std::scoped_lock lock(mutex_);
    state_ = state;
  }
  changed_.notify_all();
}

bool HostWorker::AwaitChange(State from, std::chrono::duration<double> timeout) {
  for (const auto end = WorkerClock::now() + kPollTime; WorkerClock::now() < end;) {
    if (state_ != from) return true;
    std::this_thread::yield();
  }
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, timeout, [&] { return state_ != from; });
}

}  // namespace spillway
