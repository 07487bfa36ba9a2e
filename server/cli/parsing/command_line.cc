#include "server/cli/parsing/command_line.h"

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "base/file.h"
#include "server/cli/console.h"
#include "server/cli/inspect/inspect_command.h"
#include "server/cli/parsing/add_flag.h"
#include "server/cli/parsing/command_flags.h"
#include "server/cli/parsing/help.h"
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
  ListFlags list;
  RemoveFlags remove;
  QuantizeFlags quantize;
  PerplexityFlags perplexity;
  BenchFlags bench;
  RandomModelOptions random_model{.shape = ""};
  std::string random_model_folder;
};

void AddCommands(CLI::App& app, AllFlags& flags) {
  CLI::App& serve = *app.add_subcommand("serve");
  AddServeFlags(serve, flags.serve);
  AddChoice(serve, "--log-format", flags.log_format, {"text", "json"},
            "The log's format (default: text)");
  AddChatFlags(*app.add_subcommand("chat"), flags.chat);
  AddHealthFlags(*app.add_subcommand("health"), flags.health);
  AddPullFlags(*app.add_subcommand("pull"), flags.pull);
  AddListFlags(*app.add_subcommand("list"), flags.list);
  AddRemoveFlags(*app.add_subcommand("rm"), flags.remove);
  CLI::App& inspect = *app.add_subcommand("inspect");
  inspect.add_flag("--json", flags.inspect.json, "Print JSON instead of text");
  AddModelFlags(inspect, flags.inspect.model);
  AddQuantizeFlags(*app.add_subcommand("quantize"), flags.quantize);
  AddPerplexityFlags(*app.add_subcommand("perplexity"), flags.perplexity);
  CLI::App& bench = *app.add_subcommand("bench");
  AddBenchFlags(bench, flags.bench);
  AddWriteModelFlags(bench, flags.random_model, flags.random_model_folder);
}

// Makes a bare model count as --model, so that SPILLWAY_MODEL does not replace it.
absl::Status TakeBareModel(CLI::App& command) {
  const CLI::Option* bare = command.get_option_no_throw(kBareModel);
  if (bare == nullptr || bare->count() == 0) return absl::OkStatus();
  const std::string& model = bare->results().front();
  // The rest of an unquoted key or message must not be printed, or sent to the hub, as a model.
  const std::vector<CLI::Option*>& order = command.parse_order();
  const auto place = std::ranges::find(order, bare);
  const std::string before = place == order.begin() ? "" : (*(place - 1))->get_name();
  const bool names_model = model.find('/') != std::string::npos || EntryExists(model);
  if (!names_model && (before == "--api-key" || before == "--system")) return StrayValueError();
  if (command.count("--model") > 0) {
    return InvalidArgument("the model is given twice, once with no flag; quote values with spaces");
  }
  command.get_option("--model")->add_result(model);
  return absl::OkStatus();
}

// CLI11 can read variables itself, but some of its releases silently skip a bad value.
absl::Status ReadFlagVariables(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    if (option->count() > 0 || !option->get_configurable()) continue;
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
      if (!option->get_configurable()) continue;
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
    if (name == "list") return RunList(flags.list);
    if (name == "rm") return RunRemove(flags.remove);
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
  CLI::App app("", "spillway");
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

  std::vector<std::string> arguments(argv + 1, argv + argc);
  if (!arguments.empty() && arguments.front() == "help") {
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  }
  const absl::Status known = CheckNamesAreKnown(app, arguments);
  absl::Status parsed;
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::CallForHelp&) {
    if (known.ok() || std::ranges::count(arguments, "--help") > 0)
      return CommandPrinting(Help(app));
  } catch (const CLI::CallForVersion& version) {
    return CommandPrinting(std::string(version.what()) + "\n");
  } catch (const CLI::ExtrasError&) {
    parsed = StrayValueError();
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
  SPILLWAY_RETURN_IF_ERROR(known);
  SPILLWAY_RETURN_IF_ERROR(parsed);
  if (app.get_subcommands().empty()) {
    return InvalidArgument(
        "no command given; try `spillway chat` or `spillway serve`, or see --help");
  }
  CLI::App& command = *app.get_subcommands().front();
  SPILLWAY_RETURN_IF_ERROR(TakeBareModel(command));
  for (const std::string& warning : WarnOfUnknownVariables(environ, KnownVariables(app, command))) {
    TellWarning(warning);
  }
  SPILLWAY_RETURN_IF_ERROR(ReadFlagVariables(command));
  return CommandNamed(command.get_name(), flags);
}

}  // namespace spillway
