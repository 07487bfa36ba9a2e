#include "server/cli/parsing/add_flag.h"
#include "server/cli/parsing/command_flags.h"

namespace spillway {
namespace {

absl::StatusOr<std::vector<int>> ParseConcurrencies(const std::string& text) {
  std::vector<int> counts;
  for (const std::string& piece : CLI::detail::split(text, ',')) {
    SPILLWAY_ASSIGN_OR_RETURN(counts.emplace_back(), Between(1, 1000)(piece));
  }
  return counts;
}

}  // namespace

void AddBenchFlags(CLI::App& command, BenchFlags& flags) {
  StartGroup(command, "Server");
  AddText(command, "--url", "URL", flags.url, fmt::format("The server (default: {})", flags.url));
  AddText(command, "--api-key", "KEY", flags.api_key, "The server's key");
  AddTlsCaFlag(command, flags.tls_ca_file);
  StartGroup(command, "Workloads");
  AddChoice(command, "--only", flags.only, {"decode", "prefill", "mixed", "prefix"},
            "Run one workload");
  AddParsed(command, "--concurrency", "N,...", "Streams decoding at once (default: 1,16,64)",
            ParseConcurrencies, Into(flags.concurrency));
  AddTokenCount(command, "--prompt-tokens", flags.prompt_tokens, "Each stream's prompt");
  AddTokenCount(command, "--decode-tokens", flags.decode_tokens, "Tokens timed in each stream");
  AddTokenCount(command, "--prefill-tokens", flags.prefill_tokens,
                "The long prompt of the other workloads");
  AddCount(command, "--runs", flags.runs, 1, 1000, "Runs to take the median of");
  AddChoice(command, "--warm-up", flags.warm_up, {"full", "short", "none"},
            "The unmeasured run before each row (default: full)");
  command.add_flag("--json", flags.json, "Print JSON instead of a table");
}

void AddWriteModelFlags(CLI::App& bench, RandomModelOptions& model, std::string& folder) {
  const std::vector<CLI::Option*> measuring = bench.get_options();
  StartGroup(bench, "A model to measure");
  AddChoice(bench, "--write-model", model.shape, RandomModelShapes(),
            "Instead, write a model with random weights");
  AddText(bench, "--out", "DIR", folder, "Its folder, new or empty");
  AddChoice(bench, "--format", model.format, RandomModelFormats(), "Its format");
  AddParsed(bench, "--skew", "S", "How much its routers favour some experts (default: 0)",
            Between(0.0, 4.0), Into(model.skew));
  // Option::excludes would repeat itself on every line of the help.
  bench.callback([&bench, measuring] {
    for (const CLI::Option* option : measuring) {
      if (option->count() > 0 && bench.count("--write-model") > 0) {
        throw CLI::ExcludesError("--write-model", option->get_name());
      }
    }
  });
  bench.get_option("--out")->needs("--write-model");
  bench.get_option("--format")->needs("--write-model");
  bench.get_option("--skew")->needs("--write-model");
}

}  // namespace spillway
