#include "server/cli/parsing/command_line.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <string>

#include "server/cli/console.h"
#include "server/cli/inspect/inspect_command.h"
#include "server/cli/parsing/add_flag.h"
#include "server/cli/parsing/command_flags.h"
#include "server/cli/parsing/unknown_arguments.h"
#include "server/cli/pull/pull_command.h"
#include "server/service/errors.h"

namespace spillway {
namespace {

struct AllFlags {
  ServeFlags serve;
  std::string log_format;  // only checked here; see ChooseLogFormat
  HealthFlags health;
  ChatFlags chat;
  InspectFlags inspect;
  ModelFlags pull;
  QuantizeFlags quantize;
  PerplexityFlags perplexity;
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
  AddPullFlags(*app.add_subcommand("pull", "Download or update a model, and print its path"),
               flags.pull);
  AddQuantizeFlags(*app.add_subcommand("quantize", "Write a quantized copy of a model"),
                   flags.quantize);
  AddPerplexityFlags(
      *app.add_subcommand("perplexity", "Score a model on a text, alone or against another"),
      flags.perplexity);

  CLI::App& bench = *app.add_subcommand("bench", "Measure a running server");
  AddBenchFlags(bench, flags.bench);
  AddWriteModelFlags(bench, flags.random_model, flags.random_model_folder);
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

// Reads the flag's raw text, so that an error in any other flag is logged in this format too.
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
    if (name == "pull") return RunPull(flags.pull);
    if (name == "quantize") return RunQuantize(flags.quantize);
    if (name == "perplexity") return RunPerplexity(flags.perplexity);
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
  for (ModelFlags* model : {&flags.serve.model, &flags.chat.model, &flags.inspect.model,
                            &flags.quantize.model, &flags.perplexity.model}) {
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
    parsed = RefuseUnknownArguments(app.remaining(/*recurse=*/true), argv[1]);
  } catch (const CLI::ValidationError& error) {
    parsed = InvalidArgument("{}", error.what());
  } catch (const CLI::ParseError& error) {
    parsed = InvalidArgument("{}; see --help", error.what());
  }
  ChooseLogFormat(*app.get_subcommand("serve"));
  for (const CLI::App* command : app.get_subcommands()) {
    for (const CLI::Option* option : command->get_options()) {
      SPILLWAY_RETURN_IF_ERROR(CheckNoKeyAsValue(option->get_name(), option->results()));
    }
  }
  SPILLWAY_RETURN_IF_ERROR(parsed);
  if (app.get_subcommands().empty()) {
    return InvalidArgument(
        "no command given; use serve, health, chat, inspect, pull, quantize, perplexity or bench, "
        "or see --help");
  }
  CLI::App& command = *app.get_subcommands().front();
  for (const std::string& warning : WarnOfUnknownVariables(environ, KnownVariables(app, command))) {
    TellWarning(warning);
  }
  SPILLWAY_RETURN_IF_ERROR(ReadFlagVariables(command));
  return CommandNamed(command.get_name(), flags);
}

}  // namespace spillway
