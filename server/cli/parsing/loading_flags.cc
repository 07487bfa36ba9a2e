#include "engine/quantize/quantize_on_load.h"
#include "server/cli/parsing/add_flag.h"
#include "server/cli/parsing/command_flags.h"

namespace spillway {
namespace {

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

absl::StatusOr<std::string> AnyText(const std::string& text) { return text; }

void AddExpertFolderFlag(CLI::App& command, std::filesystem::path& folder) {
  AddParsed(command, "--expert-folder", "DIR",
            "Where experts on disk lie (default: ~/.cache/spillway/experts)", AnyText,
            Into(folder));
}

void AddExpertFlags(CLI::App& command, ExpertOptions& options) {
  StartGroup(command, "Offloading experts");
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
  AddExpertFolderFlag(command, options.file_folder);
  AddParsed(command, "--trace-routing", "FILE",
            "Append each decoded token's choice of experts to this file", AnyText,
            Into(options.routing_trace));
}

}  // namespace

void AddModelArgument(CLI::App& command, std::string& model, const std::string& help) {
  StartGroup(command, "Model");
  AddText(command, "--model,-m", "MODEL", model, help);
  // It is left out of the help's lists, and has no variable.
  command.add_option(kBareModel, model)->group("")->configurable(false);
}

void AddBaseFlag(CLI::App& command, std::string& base) {
  AddText(command, "--base", "MODEL", base,
          "A folder or hub id with the config or tokenizer that the model lacks");
}

void AddDeviceFlags(CLI::App& command, DeviceFlags& flags) {
  StartGroup(command, "Device and memory");
  AddParsed(command, "--device", "DEVICE", "auto (default), cpu, cuda or cuda:N", ParseDeviceChoice,
            Into(flags.choice));
  AddParsed(command, "--threads", "N", "CPU threads that load and compute (default: one a core)",
            Between(1, 1024), Into(flags.threads));
}

void AddPullFlags(CLI::App& command, ModelFlags& flags) {
  AddModelArgument(
      command, flags.model,
      fmt::format("org/name[@revision][:GGUF tag], or a hub address (default: {})", kDefaultModel));
  AddParsed(command, "--device", "DEVICE", "The device to choose a GGUF file for (default: auto)",
            ParseDeviceChoice, Into(flags.device.choice));
  AddParsed(command, "--memory-budget", "SIZE", "The memory to choose a GGUF file for, like 8GiB",
            ParseByteSize, Into(flags.memory_budget));
}

void AddListFlags(CLI::App& command, ListFlags& flags) {
  AddExpertFolderFlag(command, flags.expert_folder);
  command.add_flag("--json", flags.json, "Print JSON instead of a table");
}

// SPILLWAY_MODEL is often set for a server, so no variable may say what to delete, or agree to it.
void AddRemoveFlags(CLI::App& command, RemoveFlags& flags) {
  command.add_option("names,--model,-m", flags.names, "A name that list shows, or a hub address")
      ->type_name("MODEL")
      ->take_all()
      ->configurable(false);
  command.add_flag("--yes,-y", flags.yes, "Delete without asking")->configurable(false);
  AddExpertFolderFlag(command, flags.expert_folder);
  command.callback([&flags] {
    if (flags.names.empty())
      throw CLI::ValidationError("rm needs a name that `spillway list` shows");
  });
}

void AddModelFlags(CLI::App& command, ModelFlags& flags) {
  AddModelArgument(command, flags.model,
                   fmt::format("A folder, weights file, hub id or hub address (default: {}, as {})",
                               kDefaultModel, kDefaultModelQuantization));
  AddBaseFlag(command, flags.base);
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
  AddDeviceFlags(command, flags.device);
  AddParsed(command, "--memory-budget", "SIZE",
            "Memory to use on the device, like 8GiB (default: most of what is free)", ParseByteSize,
            Into(flags.memory_budget));
  AddChoice(command, "--kernel-tier", flags.device.kernel_tier,
            {"auto", "sm90", "sm80", "sm75", "portable"}, "Force a set of kernels");
  AddParsed(command, "--max-context,--max-model-len", "N",
            "The longest sequence, in tokens, like 32k (default: the model's)", TokensFrom(2),
            Into(flags.max_context));
  AddExpertFlags(command, flags.experts);
}

}  // namespace spillway
