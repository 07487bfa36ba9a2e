#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <string_view>
#include <vector>

#include "server/service/service.h"

namespace spillway {

// After this token, the scripted engine's logits are not finite.
inline constexpr int32_t kNanToken = 0;

// A model that answers every prompt with the same script, again and again. It waits for a mask,
// but does not obey it.
class ScriptedEngine final : public Engine {
 public:
  explicit ScriptedEngine(TokenIds script) : script_(std::move(script)) {}

  [[nodiscard]] const EngineLimits& limits() const override { return limits_; }
  [[nodiscard]] MemoryUsage memory() const override { return {}; }
  [[nodiscard]] ExpertStats expert_stats() const override { return experts; }
  [[nodiscard]] std::string DescribeExperts() const override { return ""; }
  [[nodiscard]] int64_t spare_tokens() const override { return int64_t{1} << 30; }
  bool Submit(const StepPlan& plan) override;
  absl::StatusOr<StepResult> Collect() override;
  [[nodiscard]] std::span<uint32_t> mask(int slot) override { return masks_.at(slot); }
  void Release(int slot) override { drawn_.at(slot) = 0; }
  void Trim() override {}

  // Call it only after a request has ended.
  [[nodiscard]] SampleRow last_sampling() const { return last_sampling_; }

  std::atomic<bool> frozen = false;  // no step finishes while it is set
  std::atomic<bool> lost = false;    // every step fails while it is set
  ExpertStats experts;

 private:
  const EngineLimits limits_ = {.vocab_size = 300,
                                .max_sequences = 16,
                                .max_context = 1 << 20,
                                .min_step_tokens = 16,
                                .max_step_tokens = 64,
                                .max_mixed_step_tokens = 64};
  TokenIds script_;
  std::vector<size_t> drawn_ = std::vector<size_t>(limits_.max_sequences);
  std::vector<std::vector<uint32_t>> masks_ = {
      drawn_.size(), std::vector<uint32_t>(MaskWords(limits_.vocab_size))};
  StepResult result_;
  SampleRow last_sampling_;
};

struct RigOptions {
  bool sentence_piece = false;  // otherwise byte-level; in both, ids below 256 are bytes
  const char* chat_template = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}";
  GenerationDefaults defaults;
  ServiceOptions service;
  BatcherOptions batcher;
};

// The result of a request, with its pieces joined.
struct Outcome {
  absl::Status status;
  std::vector<ReplyChoice> pieces;
  ReplyChoice whole;
  Usage usage;
};

// A ready service, over a real batcher and a scripted engine.
struct Rig {
  explicit Rig(TokenIds script, const RigOptions& options = {});
  ~Rig();

  Outcome Run(GenerationRequest request);
  // The value of the /metrics line that starts with `sample`.
  [[nodiscard]] double Metric(std::string_view sample) const;

  ScriptedEngine engine;
  Batcher batcher;
  Service service;
};

// A listener whose updates a test can wait for. It must outlive the request.
class Inbox {
 public:
  Listener listener();
  Update Wait();
  [[nodiscard]] bool empty() const;

 private:
  mutable std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Update> updates_;
};

TokenIds Bytes(std::string_view text);
GenerationRequest Ask(Prompt prompt, int64_t max_tokens, bool stream = true);
void WaitFor(const std::function<bool()>& condition);

}  // namespace spillway
