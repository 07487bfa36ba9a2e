#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "kernels/api/device.h"

namespace spillway {

// Computes experts on the CPU, straight from host memory, on a thread of its own, so that the
// engine's thread stays free to feed the device and to notice a job that never ends.
class HostWorker {
 public:
  struct Record {
    int index = 0;  // within the layer
    const std::byte* address = nullptr;
  };

  // Everything that it points to must stay as it is until Finish returns.
  struct Task {
    ExpertFormat format;
    Activation activation = Activation::kSilu;
    int experts = 0;
    int rows = 0;
    int top_k = 0;
    const Choice* choices = nullptr;
    void* input = nullptr;  // float16
    std::vector<Record> records;
    float* sums = nullptr;  // the records' weighted outputs are added to it
    bool clears_sums = false;
  };

  // `device` computes in host memory.
  explicit HostWorker(std::unique_ptr<Device> device);
  ~HostWorker();

  // Grows the buffers for tasks of this size. False if there is no memory. Not while busy.
  [[nodiscard]] bool Prepare(const ExpertFormat& format, int choices);

  [[nodiscard]] bool busy() const { return started_; }
  // To be filled in before Start.
  [[nodiscard]] Task& task() { return task_; }
  void Start();
  // The seconds that the task took, or an error if it makes no progress for `timeout`.
  absl::StatusOr<double> Finish(std::chrono::duration<double> timeout);

 private:
  enum class State : uint8_t { kIdle, kWorking, kStopping };

  void Work();
  void Compute();
  void SetState(State state);
  // False if the state is still `from` at the timeout.
  bool AwaitChange(State from, std::chrono::duration<double> timeout);

  std::unique_ptr<Device> device_;
  Task task_;
  Buffer buffers_;
  size_t buffer_bytes_ = 0;
  std::vector<int32_t> ends_;
  std::vector<int32_t> places_;
  std::vector<int32_t> place_rows_;
  std::vector<ExpertJob> jobs_;
  double seconds_ = 0;
  bool started_ = false;

  std::atomic<State> state_ = State::kIdle;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::thread thread_;
};

// Appends the jobs, of at most `job_rows` each, that apply one record to `rows` places.
void AddJobs(std::vector<ExpertJob>& jobs, const std::byte* record, int slice, int first_place,
             int rows, int job_rows);

}  // namespace spillway
