#include "server/cli/command_line.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <string>
#include <utility>

#include "engine/quantize/quantize_on_load.h"
#include "server/cli/bench_command.h"
#include "server/cli/chat_command.h"
#include "server/cli/console.h"
#include "server/cli/health_command.h"
#include "server/cli/inspect_command.h"
#include "server/cli/pull_command.h"
#include "server/cli/serve_command.h"
#include "server/cli/stray_variables.h"
#include "server/cli/stray_words.h"
#include "server/http/cors.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

constexpr int kMostTokens = 1 << 24;

// Adds a flag whose text `parse` checks and `store` keeps. Every flag with a value to check comes
// through here, so that all refusals read alike.
template <typename Parse, typename Store>
CLI::Option* AddParsed(CLI::App& command, const std::string& name, const std::string& type,
                       const std::string& help, Parse parse, Store store) {
  const auto read = [name, parse = std::move(parse), store](const CLI::results_t& texts) {
    for (const std::string& text : texts) {
      const auto value = parse(text);
      if (!value.ok()) throw CLI::ValidationError(name, MessageOf(value.status()));
      store(*value);
    }
    return true;
  };
  return command.add_option(name, CLI::callback_t(read), help)->type_name(type);
}

template <typename T>
auto Into(T& target) {
  return [&target](const auto& value) { target = value; };
}

template <typename T>
auto Between(T least, T most) {
  return [=](std::string_view text) -> absl::StatusOr<T> {
    T value{};
    const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
    if (error == std::errc() && end == text.end() && value >= least && value <= most) return value;
    return InvalidArgument("'{}' is not valid; give a {}number from {} to {}", text,
                           std::is_integral_v<T> ? "whole " : "", least, most);
  };
}

void AddCount(CLI::App& command, const std::string& name, int& target, int least, int most,
              const std::string& help) {
  AddParsed(command, name, "N", fmt::format("{} (default: {})", help, target), Between(least, most),
            Into(target));
}

void AddSeconds(CLI::App& command, const std::string& name, std::chrono::milliseconds& target,
                double least, const std::string& help) {
  AddParsed(command, name, "SECONDS",
            fmt::format("{} (default: {:g})", help, std::chrono::duration<double>(target).count()),
            Between(least, 86400.0), [&target](double seconds) {
              target = std::chrono::milliseconds(std::lround(seconds * 1000));
            });
}

void AddText(CLI::App& command, const std::string& name, const std::string& type,
             std::string& target, const std::string& help) {
  command.add_option(name, target, help)->type_name(type);
}

void AddChoice(CLI::App& command, const std::string& name, std::string& target,
               const std::vector<std::string>& choices, const std::string& help) {
  const std::string list = CLI::detail::join(choices, ", ");
  const auto check = [=](const std::string& text) -> absl::StatusOr<std::string> {
    if (std::find(choices.begin(), choices.end(), text) != choices.end()) return text;
    return InvalidArgument("'{}' is unknown; use one of {}", text, list);
  };
  AddParsed(command, name, "NAME", fmt::format("{}: {}", help, list), check, Into(target));
}

absl::StatusOr<std::string> CheckQuantizeFlag(const std::string& text) {
  if (text != "none") SPILLWAY_RETURN_IF_ERROR(ParseQuantizeRequest(text).status());
  return text;
}

absl::StatusOr<int> ParseSixteenOrEight(const std::string& text) {
  if (text == "16") return 16;
  if (text == "8") return 8;
  return InvalidArgument("'{}' is not valid; give 16 or 8", text);
}

absl::StatusOr<MissPath> ParseMissPath(const std::string& text) {
  if (text == "auto") return MissPath::kAuto;
  if (text == "gpu") return MissPath::kGpu;
  if (text == "cpu") return MissPath::kCpu;
  return InvalidArgument("'{}' is unknown; use one of auto, gpu, cpu", text);
}

void AddExpertFlags(CLI::App& command, ExpertOptions& options) {
  AddParsed(command, "--host-memory", "SIZE",
            "RAM for experts; the rest go to disk (default: most of what is available)",
            ParseByteSizeOrZero, Into(options.host_bytes));
  AddParsed(command, "--expert-cache", "SIZE",
            "A cap on the experts kept on the device (default: what the budget leaves)",
            ParseByteSizeOrZero, Into(options.cache_bytes));
  AddParsed(command, "--expert-misses", "PATH",
            "Where experts that miss the cache are computed: auto (default), gpu, cpu",
            ParseMissPath, Into(options.misses));
  AddParsed(command, "--pinned-memory", "SIZE",
            "The most RAM to pin for experts (default: what the driver allows)",
            ParseByteSizeOrZero, Into(options.pinned_bytes));
  command.add_flag_callback(
      "--no-expert-prefetch", [&options] { options.prefetch = false; },
      "Do not fetch experts before the router has chosen them");
  const auto as_path = [](const std::string& text) { return absl::StatusOr<std::string>(text); };
  AddParsed(command, "--expert-folder", "DIR",
            "Where experts on disk lie (default: ~/.cache/spillway/experts)", as_path,
            Into(options.file_folder));
  AddParsed(command, "--trace-routing", "FILE",
            "Append each decoded token's choice of experts to this file", as_path,
            Into(options.routing_trace));
}

void AddModelFlags(CLI::App& command, ModelFlags& flags, const std::string& names = "--model") {
  AddText(command, names, "MODEL", flags.model,
          fmt::format("A folder, weights file or hub id (default: {}, as {})", kDefaultModel,
                      kDefaultModelQuantization));
  AddText(command, "--base", "MODEL", flags.base,
          "A folder or hub id with the config or tokenizer that the model lacks");
  AddParsed(command, "--quantize", "METHOD", "Quantize a dense model at load: hqq, hqq:BITS, none",
            CheckQuantizeFlag, Into(flags.quantize));
  AddParsed(command, "--kv-bits", "BITS", "16 (default), or 8 for a smaller, less exact KV cache",
            ParseSixteenOrEight,
            [&flags](int bits) { flags.kv_format = bits == 8 ? KvFormat::kInt8 : KvFormat::kF16; });
  AddParsed(command, "--head-bits", "BITS",
            "16 (default), or 8 for a faster, less exact output head", ParseSixteenOrEight,
            [&flags](int bits) { flags.eight_bit_head = bits == 8; });
  AddText(command, "--chat-template", "FILE", flags.chat_template,
          "A Jinja template to use instead of the model's");
  AddParsed(command, "--device", "DEVICE", "auto (default), cpu, cuda or cuda:N", ParseDeviceChoice,
            Into(flags.device.choice));
  AddParsed(command, "--threads", "N", "CPU threads that load and compute (default: one a core)",
            Between(1, 1024), Into(flags.device.threads));
  AddParsed(command, "--memory-budget", "SIZE",
            "Memory to use on the device, like 8GiB (default: most of what is free)", ParseByteSize,
            Into(flags.memory_budget));
  AddChoice(command, "--kernel-tier", flags.device.kernel_tier,
            {"auto", "sm90", "sm80", "sm75", "portable"}, "Force a set of kernels");
  AddParsed(command, "--max-context", "N", "The longest sequence, in tokens (default: the model's)",
            Between(2, kMostTokens), Into(flags.max_context));
  AddExpertFlags(command, flags.experts);
}

void AddServeFlags(CLI::App& command, ServeFlags& flags) {
  AddModelFlags(command, flags.model);
  AddText(command, "--served-model-name", "NAME", flags.model.served_name,
          "The only model name that requests may give (default: any)");
  AddText(command, "--host", "HOST", flags.host,
          fmt::format("The address to listen on (default: {})", flags.host));
  AddCount(command, "--http-port", flags.http_port, 0, 65535, "The HTTP port; 0 takes a free one");
  AddCount(command, "--grpc-port", flags.grpc_port, 0, 65535, "The gRPC port; 0 takes a free one");
  AddText(command, "--api-key", "KEY", flags.api_key, "Require this bearer token");
  AddText(command, "--tls-cert", "FILE", flags.tls_certificate_file,
          "Serve both ports over TLS, with this PEM certificate chain");
  AddText(command, "--tls-key", "FILE", flags.tls_key_file, "The certificate's PEM private key");
  AddParsed(command, "--cors-origin", "URL,...",
            "Let web pages from these origins call, or * for all (default: none)", ParseOrigins,
            Into(flags.cors_origins));
  AddCount(command, "--max-connections", flags.max_connections, 1, 1'000'000,
           "HTTP connections open at once");
  AddSeconds(command, "--idle-timeout", flags.idle_timeout, 0.01,
             "Close an HTTP connection that makes no progress for this long");
  AddCount(command, "--max-batch", flags.batcher.max_batch, 1, 4096, "Sequences running at once");
  AddCount(command, "--max-queue", flags.batcher.max_queue, 0, 1'000'000, "Sequences waiting");
  AddParsed(command, "--max-queue-bytes", "SIZE",
            fmt::format("Host memory for running and waiting sequences (default: {}MiB)",
                        flags.batcher.max_queue_bytes >> 20),
            ParseByteSize, Into(flags.batcher.max_queue_bytes));
  AddParsed(command, "--prefix-cache-size", "SIZE",
            "The most that unused prefixes may keep (default: a share of the budget)",
            ParseByteSize, Into(flags.model.prefix_cache_bytes));
  command.add_flag_callback(
      "--no-prefix-cache", [&flags] { flags.batcher.prefix_cache = false; },
      "Compute every prompt in full, and keep nothing of it");
  AddSeconds(command, "--stall-timeout", flags.batcher.stall_timeout, 0.01,
             "Cancel a stream whose client stops reading for this long");
  AddSeconds(command, "--step-timeout", flags.batcher.step_timeout, 0.1,
             "Fail and exit if one step of the engine takes this long");
  AddSeconds(command, "--drain-delay", flags.drain.delay, 0,
             "After SIGTERM, serve new connections for this long");
  AddSeconds(command, "--drain-timeout", flags.drain.timeout, 0,
             "After SIGTERM, give open requests this long to finish");
  command.add_flag("--vllm-metrics", flags.vllm_metrics,
                   "Add the gauges that the Kubernetes inference gateway reads");
}

void AddAuthorityFlag(CLI::App& command, std::string& file) {
  AddText(command, "--tls-ca", "FILE", file,
          "The PEM certificates to trust for an https URL (default: the system's)");
}

void AddHealthFlags(CLI::App& command, HealthFlags& flags) {
  AddText(command, "--host", "HOST", flags.host,
          fmt::format("The address that the server listens on (default: {})", flags.host));
  AddCount(command, "--http-port", flags.http_port, 1, 65535, "Its HTTP port");
  AddText(command, "--url", "URL", flags.url, "The server, in place of those two");
  AddAuthorityFlag(command, flags.tls_authority_file);
  command.add_flag("--live", flags.live, "Ask only whether it is alive");
}

void AddChatFlags(CLI::App& command, ChatFlags& flags) {
  AddModelFlags(command, flags.model);
  AddText(command, "--system", "TEXT", flags.system, "A system message");
  AddParsed(command, "--temperature", "T", "0 is greedy (default: the model's)", Between(0.0, 2.0),
            Into(flags.temperature));
  AddParsed(command, "--max-tokens", "N", "The longest reply", Between(1, kMostTokens),
            Into(flags.max_tokens));
}

absl::StatusOr<std::vector<int>> ParseConcurrencies(const std::string& text) {
  std::vector<int> counts;
  for (const std::string& piece : CLI::detail::split(text, ',')) {
    SPILLWAY_ASSIGN_OR_RETURN(counts.emplace_back(), Between(1, 1000)(piece));
  }
  return counts;
}

void AddBenchFlags(CLI::App& command, BenchFlags& flags) {
  AddText(command, "--url", "URL", flags.url, fmt::format("The server (default: {})", flags.url));
  AddText(command, "--api-key", "KEY", flags.api_key, "The server's key");
  AddAuthorityFlag(command, flags.tls_authority_file);
  AddChoice(command, "--only", flags.only, {"decode", "prefill", "mixed", "prefix"},
            "Run one workload");
  AddParsed(command, "--concurrency", "N,...", "Streams decoding at once (default: 1,16,64)",
            ParseConcurrencies, Into(flags.concurrency));
  AddCount(command, "--prompt-tokens", flags.prompt_tokens, 1, kMostTokens, "Each stream's prompt");
  AddCount(command, "--decode-tokens", flags.decode_tokens, 1, kMostTokens,
           "Tokens timed in each stream");
  AddCount(command, "--prefill-tokens", flags.prefill_tokens, 1, kMostTokens,
           "The long prompt of the other workloads");
  AddCount(command, "--runs", flags.runs, 1, 1000, "Runs to take the median of");
  AddChoice(command, "--warm-up", flags.warm_up, {"full", "short", "none"},
            "The unmeasured run before each row (default: full)");
  command.add_flag("--json", flags.json, "Print JSON instead of a table");
}

struct AllFlags {
  ServeFlags serve;
  std::string log_format;  // only checked here; see ChooseLogFormat
  HealthFlags health;
  ChatFlags chat;
  InspectFlags inspect;
  std::string pull_id;
  BenchFlags bench;
  RandomModelOptions random_model{.shape = ""};
  std::string random_model_folder;
};

void AddCommands(CLI::App& app, AllFlags& flags) {
  CLI::App& serve = *app.add_subcommand("serve", "Serve a model over HTTP and gRPC");
  AddServeFlags(serve, flags.serve);
  AddChoice(serve, "--log-format", flags.log_format, {"text", "json"},
            "The log's format (default: text)");
  AddHealthFlags(*app.add_subcommand("health", "Exit with 0 if a running server is ready"),
                 flags.health);
  AddChatFlags(*app.add_subcommand("chat", "Talk to a model in this terminal"), flags.chat);
  CLI::App& inspect = *app.add_subcommand("inspect", "Show a model's formats, and whether it fits");
  AddModelFlags(inspect, flags.inspect.model, "model,--model");
  inspect.add_flag("--json", flags.inspect.json, "Print JSON instead of text");
  AddText(*app.add_subcommand("pull", "Download or update a model, and print its folder"),
          "model,--model", "ID", flags.pull_id,
          fmt::format("org/name[@revision] (default: {})", kDefaultModel));

  CLI::App& bench = *app.add_subcommand("bench", "Measure a running server");
  AddBenchFlags(bench, flags.bench);
  const std::vector<CLI::Option*> measuring = bench.get_options();
  AddChoice(bench, "--write-model", flags.random_model.shape, RandomModelShapes(),
            "Instead, write a model with random weights");
  AddText(bench, "--out", "DIR", flags.random_model_folder, "Its folder, new or empty");
  AddChoice(bench, "--format", flags.random_model.format, RandomModelFormats(), "Its format");
  AddParsed(bench, "--skew", "S", "How much its routers favour some experts (default: 0)",
            Between(0.0, 4.0), Into(flags.random_model.skew));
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

// CLI11 can read variables itself, but some of its releases silently skip a bad value.
absl::Status ReadFlagVariables(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    if (option->count() > 0 || option == command.get_help_ptr()) continue;
    const std::string variable = VariableOfFlag(option->get_lnames().front());
    const char* value = std::getenv(variable.c_str());
    if (value == nullptr || *value == '\0') continue;
    try {
      option->add_result(std::string(value));
      option->run_callback();
    } catch (const CLI::ConversionError&) {  // only switches are converted by CLI11
      return InvalidArgument("{} sets {}: {} is not valid; give true or false", variable,
                             option->get_name(), Printable(value));
    } catch (const CLI::Error& error) {
      return InvalidArgument("{} sets {}", variable, error.what());
    }
  }
  return absl::OkStatus();
}

// Works from the bare text, so that a refusal of any other flag comes in this format too.
void ChooseLogFormat(const CLI::App& serve) {
  if (!serve.parsed()) return;
  const CLI::results_t& given = serve.get_option("--log-format")->results();
  const char* format = given.empty() ? std::getenv("SPILLWAY_LOG_FORMAT") : given.back().c_str();
  if (format != nullptr && std::string_view(format) == "json") UseJsonLog();
}

// One environment often serves several commands, so the variables of all of them are known.
std::vector<std::string> KnownVariables(const CLI::App& app, const CLI::App& running) {
  std::vector<const CLI::App*> commands = app.get_subcommands({});
  commands.insert(commands.begin(), &running);
  std::vector<std::string> variables;
  for (const CLI::App* command : commands) {
    for (const CLI::Option* option : command->get_options()) {
      if (option == command->get_help_ptr()) continue;
      variables.push_back(VariableOfFlag(option->get_lnames().front()));
    }
  }
  return variables;
}

Command CommandNamed(const std::string& name, const AllFlags& flags) {
  return [=] {
    if (name == "serve") return RunServe(flags.serve);
    if (name == "health") return RunHealth(flags.health);
    if (name == "chat") return RunChat(flags.chat);
    if (name == "inspect") return RunInspect(flags.inspect);
    if (name == "pull") return RunPull(flags.pull_id);
    if (flags.random_model.shape.empty()) return RunBench(flags.bench);
    return RunWriteModel(flags.random_model_folder, flags.random_model);
  };
}

Command CommandPrinting(const std::string& text) {
  return [=] {
    WriteNow(stdout, text);
    return absl::OkStatus();
  };
}

}  // namespace

absl::StatusOr<Command> ParseCommandLine(int argc, const char* const* argv) {
  CLI::App app("An inference server for quantized language models.", "spillway");
  app.footer("Each flag can also be set as a variable: --max-batch as SPILLWAY_MAX_BATCH.");
  app.set_version_flag("--version", "spillway " SPILLWAY_VERSION);
  app.require_subcommand(0, 1);
  // A wrapper script can then put its own flags before the user's.
  app.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  AllFlags flags;
  AddCommands(app, flags);
  for (ModelFlags* model : {&flags.serve.model, &flags.chat.model, &flags.inspect.model}) {
    model->command_line.assign(argv, argv + argc);
  }

  absl::Status parsed;
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    return CommandPrinting(app.help());
  } catch (const CLI::CallForVersion& version) {
    return CommandPrinting(std::string(version.what()) + "\n");
  } catch (const CLI::ExtrasError&) {
    parsed = RefuseStrayWords(app.remaining(/*recurse=*/true), argv[1]);
  } catch (const CLI::ValidationError& error) {
    parsed = InvalidArgument("{}", error.what());
  } catch (const CLI::ParseError& error) {
    parsed = InvalidArgument("{}; see --help", error.what());
  }
  ChooseLogFormat(*app.get_subcommand("serve"));
  for (const CLI::App* command : app.get_subcommands()) {
    for (const CLI::Option* option : command->get_options()) {
      SPILLWAY_RETURN_IF_ERROR(CheckTookNoKey(option->get_name(), option->results()));
    }
  }
  SPILLWAY_RETURN_IF_ERROR(parsed);
  if (app.get_subcommands().empty()) {
    return InvalidArgument(
        "no command given; use serve, health, chat, inspect, pull or bench, or see --help");
  }
  CLI::App& command = *app.get_subcommands().front();
  for (const std::string& warning : WarnOfStrayVariables(environ, KnownVariables(app, command))) {
    TellWarning(warning);
  }
  SPILLWAY_RETURN_IF_ERROR(ReadFlagVariables(command));
  return CommandNamed(command.get_name(), flags);
}

}  // namespace spillway
