#include "server/cli/parsing/help.h"

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "base/status.h"

namespace spillway {
namespace {

constexpr size_t kHelpColumns = 100;

struct CommandHelp {
  std::string_view name;
  std::string_view group;
  std::string_view arguments;
  std::string_view summary;
  std::string_view examples;
};

constexpr auto kCommandHelp = std::to_array<CommandHelp>({
    {"serve", "Run a model", "[MODEL]", "Serve a model over HTTP and gRPC", R"(
  spillway serve
  spillway serve unsloth/Qwen3-8B-GGUF:Q4_K_M --port 8080 --max-context 32k
  spillway serve ./my-model --host 0.0.0.0 --api-key-file keys.txt)"},
    {"chat", "Run a model", "[MODEL]", "Talk to a model in this terminal", R"(
  spillway chat
  spillway chat hf.co/unsloth/Qwen3-8B-GGUF:Q4_K_M --system "Answer briefly."
  echo "Name three rivers." | spillway chat ./my-model)"},
    {"health", "Run a model", "", "Exit with 0 if a running server is ready", R"(
  spillway health --port 8080)"},
    {"pull", "Manage models", "[MODEL]", "Download or update a model, and print its path", R"(
  spillway pull unsloth/Qwen3-8B-GGUF:Q4_K_M
  spillway pull https://huggingface.co/Qwen/Qwen3-8B-AWQ)"},
    {"list", "Manage models", "", "List downloaded models and expert files", R"(
  spillway list)"},
    {"rm", "Manage models", "MODEL...", "Delete downloaded models or expert files", R"(
  spillway rm unsloth/Qwen3-8B-GGUF:Q4_K_M
  spillway rm Qwen/Qwen3-8B Qwen/Qwen3-8B-AWQ --yes)"},
    {"inspect", "Manage models", "[MODEL]", "Show a model's formats, and whether it fits", R"(
  spillway inspect ./my-model
  spillway inspect unsloth/Qwen3-8B-GGUF:Q4_K_M --memory-budget 8GiB)"},
    {"quantize", "Quantize and measure", "MODEL --out DIR", "Write a quantized copy of a model", R"(
  spillway quantize Qwen/Qwen3-8B --out qwen3-hqq
  spillway quantize Qwen/Qwen3-8B --out qwen3-awq --calibration chats.jsonl)"},
    {"perplexity", "Quantize and measure", "[MODEL] --text FILE",
     "Score a model on a text, alone or against another", R"(
  spillway perplexity ./qwen3-awq --text article.txt --reference Qwen/Qwen3-8B)"},
    {"bench", "Quantize and measure", "", "Measure a running server", R"(
  spillway bench --only decode --concurrency 1,8
  spillway bench --write-model qwen2-7b --out random-7b)"},
});

constexpr std::string_view kOverviewEnd = R"(
Examples:
  spillway chat
  spillway serve unsloth/Qwen3-8B-GGUF:Q4_K_M --port 8080
  spillway inspect https://huggingface.co/Qwen/Qwen3-8B-AWQ

A MODEL is a folder, a weights file, or a Hugging Face id or address.
`spillway COMMAND --help` lists a command's flags, and `spillway --version` prints the version.
)";

const CommandHelp& HelpOfCommand(std::string_view name) {
  const auto row = std::ranges::find(kCommandHelp, name, &CommandHelp::name);
  SPILLWAY_CHECK(row != kCommandHelp.end());
  return *row;
}

// Two columns, of which the second starts at `indent` and wraps.
std::string HelpRow(std::string_view left, const std::string& right, size_t indent) {
  std::vector<std::string> words;
  for (const std::string& word : CLI::detail::split(right, ' ')) {
    if (!words.empty() && words.back() == "(default:") {
      words.back() += " " + word;
    } else {
      words.push_back(word);
    }
  }
  std::string text;
  std::string line = fmt::format("  {} ", left);
  for (const std::string& word : words) {
    const bool crowded = &word == &words.front() && line.size() >= indent;
    if (crowded || line.size() + 1 + word.size() > kHelpColumns) {
      text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
      line.clear();
    }
    line = fmt::format("{:<{}} {}", line, indent - 1, word);
  }
  return text + line + "\n";
}

// "--model, -m MODEL"
std::string FlagWithValue(const CLI::Option& option) {
  std::vector<std::string> names;
  for (const std::string& name : option.get_lnames()) names.push_back("--" + name);
  for (const std::string& name : option.get_snames()) names.push_back("-" + name);
  const bool is_switch = option.get_items_expected_max() == 0;
  return CLI::detail::join(names, ", ") + (is_switch ? "" : " " + option.get_type_name());
}

std::string HelpForCommand(const CLI::App& command) {
  constexpr size_t kIndent = 30;
  const CommandHelp& help = HelpOfCommand(command.get_name());
  std::string text =
      fmt::format("{}.\n\nUsage: spillway {} {}{}[FLAGS]\n\nExamples:{}\n", help.summary, help.name,
                  help.arguments, help.arguments.empty() ? "" : " ", help.examples);
  for (const std::string& group : command.get_groups()) {
    std::string rows;
    for (const CLI::Option* option : command.get_options()) {
      if (group.empty() || option->get_group() != group || option == command.get_help_ptr())
        continue;
      rows += HelpRow(FlagWithValue(*option), option->get_description(), kIndent);
    }
    if (!rows.empty()) text += fmt::format("\n{}:\n{}", group, rows);
  }
  if (help.name == "rm") return text;
  return text + "\nA flag can also be set as a variable: --max-batch as SPILLWAY_MAX_BATCH.\n";
}

std::string ListCommands() {
  constexpr size_t kIndent = 14;
  std::string text =
      "An inference server for quantized language models.\n\n"
      "Usage: spillway COMMAND [MODEL] [FLAGS]\n";
  std::string_view group;
  for (const CommandHelp& help : kCommandHelp) {
    if (std::exchange(group, help.group) != help.group) text += fmt::format("\n{}:\n", group);
    text += HelpRow(help.name, std::string(help.summary), kIndent);
  }
  return text + std::string(kOverviewEnd);
}

}  // namespace

std::string Help(const CLI::App& app) {
  const std::vector<CLI::App*> parsed = app.get_subcommands();
  return parsed.empty() ? ListCommands() : HelpForCommand(*parsed.front());
}

}  // namespace spillway
