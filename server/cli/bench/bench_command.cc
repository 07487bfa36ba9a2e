#include "server/cli/bench/bench_command.h"

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "base/host_limits.h"
#include "base/sizes.h"
#include "server/cli/bench/workloads.h"
#include "server/cli/console.h"

namespace spillway {
namespace {

constexpr int kSuffixTokens = 32;  // a short question

int WarmUpDivisor(const BenchFlags& flags) { return flags.warm_up == "short" ? 8 : 1; }

// Both rows come from the same pairs of requests.
absl::StatusOr<std::vector<BenchRow>> MeasurePrefix(Workloads& workloads, const BenchFlags& flags) {
  const int prompt_tokens = flags.prefill_tokens + kSuffixTokens;
  if (prompt_tokens >= workloads.context()) {
    return InvalidArgument("the server's context of {} tokens is too short; lower --prefill-tokens",
                           workloads.context());
  }
  if (flags.warm_up != "none") {
    SPILLWAY_RETURN_IF_ERROR(
        workloads.Prefix(CeilDiv(flags.prefill_tokens, WarmUpDivisor(flags)), kSuffixTokens)
            .status());
  }
  std::vector<BenchRow> rows = {{"cold", 1, prompt_tokens}, {"cached", 1, prompt_tokens}};
  const auto record = [&](BenchRow& row, const FirstToken& first) {
    row.rates.push_back(prompt_tokens / first.seconds);
    row.cached_tokens.push_back(first.cached_tokens);
  };
  for (int run = 0; run < flags.runs; ++run) {
    SPILLWAY_ASSIGN_OR_RETURN(const PrefixResult result,
                              workloads.Prefix(flags.prefill_tokens, kSuffixTokens));
    record(rows.front(), result.cold);
    record(rows.back(), result.cached);
  }
  if (std::ranges::max(rows.back().cached_tokens) == 0) {
    TellWarning("the server reported no cached tokens; see whether it has --no-prefix-cache");
  }
  return rows;
}

absl::StatusOr<std::vector<BenchRow>> PlanBenchRows(const BenchFlags& flags, int context) {
  std::vector<BenchRow> rows;
  if (flags.only != "prefill") {
    if (flags.prompt_tokens + flags.decode_tokens >= context) {
      return InvalidArgument(
          "the server's context of {} tokens is too short; lower --prompt-tokens or "
          "--decode-tokens",
          context);
    }
    for (const int streams : flags.concurrency) {
      rows.push_back(flags.only == "mixed" ? BenchRow{"mixed", streams, flags.prefill_tokens}
                                           : BenchRow{"decode", streams, flags.prompt_tokens});
    }
  }
  if (flags.only != "decode") {
    if (flags.prefill_tokens >= context) {
      return InvalidArgument(
          "the server's context of {} tokens is too short; lower --prefill-tokens, or pass "
          "--only decode",
          context);
    }
    if (flags.only != "mixed") rows.push_back({"prefill", 1, flags.prefill_tokens});
  }
  return rows;
}

class BenchRunner {
 public:
  BenchRunner(Workloads& workloads, const BenchFlags& flags)
      : workloads_(workloads), flags_(flags) {}

  // In the warm-up the server grows its buffers, records its graphs and fills its caches.
  absl::Status Measure(BenchRow& row) {
    if (flags_.warm_up != "none") {
      BenchRow unreported = row;
      SPILLWAY_RETURN_IF_ERROR(RunOnce(unreported, WarmUpDivisor(flags_)));
    }
    for (int run = 0; run < flags_.runs; ++run) {
      SPILLWAY_RETURN_IF_ERROR(RunOnce(row, 1));
    }
    return absl::OkStatus();
  }

 private:
  // Adds one run's figures to the row.
  absl::Status RunOnce(BenchRow& row, int divisor) {
    std::this_thread::sleep_for(std::exchange(time_to_drain_, {}));
    const int prompt_tokens = CeilDiv(row.prompt_tokens, divisor);
    if (row.workload == "prefill") {
      SPILLWAY_ASSIGN_OR_RETURN(row.rates.emplace_back(), workloads_.Prefill(prompt_tokens));
    } else if (row.workload == "decode") {
      SPILLWAY_ASSIGN_OR_RETURN(row.rates.emplace_back(),
                                workloads_.Decode(row.concurrency, prompt_tokens,
                                                  CeilDiv(flags_.decode_tokens, divisor)));
      AllowForDroppedStreams(row.concurrency / row.rates.back());
    } else {
      SPILLWAY_ASSIGN_OR_RETURN(
          const MixedResult result,
          workloads_.Mixed(row.concurrency, CeilDiv(flags_.prompt_tokens, divisor), prompt_tokens));
      row.rates.push_back(result.prefill_rate);
      row.largest_gaps_ms.push_back(1000 * result.largest_gap);
      AllowForDroppedStreams(result.largest_gap / 4);
    }
    return absl::OkStatus();
  }

  // Dropped streams take a few steps, of `step` seconds each, to leave the batch. If steps are
  // slow, fewer are needed.
  void AllowForDroppedStreams(double step) {
    time_to_drain_ = std::chrono::duration<double>(0.02 + std::min(4 * step, 0.2 + 1.5 * step));
  }

  Workloads& workloads_;
  const BenchFlags& flags_;
  std::chrono::duration<double> time_to_drain_{};
};

}  // namespace

absl::Status RunBench(const BenchFlags& flags) {
  SPILLWAY_ASSIGN_OR_RETURN(Workloads workloads, Workloads::Connect(BenchClient(
                                                     flags.url, flags.api_key, flags.tls_ca_file)));
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<BenchRow> rows,
                            flags.only == "prefix" ? MeasurePrefix(workloads, flags)
                                                   : PlanBenchRows(flags, workloads.context()));
  if (!flags.json) WriteNow(stdout, BenchTableHeader(workloads.model()));
  BenchRunner runner(workloads, flags);
  for (BenchRow& row : rows) {
    if (row.rates.empty()) SPILLWAY_RETURN_IF_ERROR(runner.Measure(row));
    if (!flags.json) WriteNow(stdout, BenchTableRow(row));
  }
  if (flags.json) WriteNow(stdout, BenchJson(workloads.model(), rows));
  return absl::OkStatus();
}

absl::Status RunWriteModel(const std::string& folder, RandomModelOptions options) {
  if (folder.empty()) return InvalidArgument("--write-model needs a folder; name one with --out");
  options.threads = DefaultThreadCount();
  SPILLWAY_ASSIGN_OR_RETURN(const size_t bytes, WriteRandomModel(folder, options));
  TellUser(fmt::format("Wrote {} of random {} weights in the {} shape to {}", FormatBytes(bytes),
                       options.format, options.shape, folder));
  return absl::OkStatus();
}

}  // namespace spillway
