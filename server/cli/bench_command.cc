#include "server/cli/bench_command.h"

#include <chrono>
#include <thread>

#include "kernels/api/sizes.h"
#include "kernels/cpu/cpu_device.h"
#include "server/cli/bench/bench_report.h"
#include "server/cli/bench/workloads.h"
#include "server/cli/console.h"

namespace spillway {
namespace {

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
      rows.push_back({"decode", streams, flags.prompt_tokens});
    }
  }
  if (flags.only != "decode") {
    if (flags.prefill_tokens >= context) {
      return InvalidArgument(
          "the server's context of {} tokens is too short; lower --prefill-tokens, or pass "
          "--only decode",
          context);
    }
    rows.push_back({"prefill", 1, flags.prefill_tokens});
  }
  return rows;
}

// Run 0 is the warm-up, in which the server grows its buffers and records its graphs.
absl::Status MeasureBenchRow(Workloads& workloads, const BenchFlags& flags, BenchRow& row) {
  for (int run = 0; run <= flags.runs; ++run) {
    SPILLWAY_ASSIGN_OR_RETURN(
        const double rate,
        row.workload == "prefill"
            ? workloads.Prefill(row.prompt_tokens)
            : workloads.Decode(row.concurrency, row.prompt_tokens, flags.decode_tokens));
    if (run > 0) row.rates.push_back(rate);
    if (row.workload == "decode") {
      // The dropped streams take a few steps to leave the batch.
      std::this_thread::sleep_for(std::chrono::duration<double>(0.02 + 4 * row.concurrency / rate));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RunBench(const BenchFlags& flags) {
  SPILLWAY_ASSIGN_OR_RETURN(Workloads workloads,
                            Workloads::Connect(BenchClient(flags.url, flags.api_key)));
  SPILLWAY_ASSIGN_OR_RETURN(std::vector<BenchRow> rows, PlanBenchRows(flags, workloads.context()));
  if (!flags.json) WriteNow(stdout, BenchTableHeader(workloads.model()));
  for (BenchRow& row : rows) {
    SPILLWAY_RETURN_IF_ERROR(MeasureBenchRow(workloads, flags, row));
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
