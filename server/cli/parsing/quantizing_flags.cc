#include "server/cli/parsing/add_flag.h"
#include "server/cli/parsing/command_flags.h"

namespace spillway {
namespace {

absl::StatusOr<Method> ParseMethod(const std::string& text) {
  for (const Method method : {Method::kRtn, Method::kHqq, Method::kGptq, Method::kAwq}) {
    if (text == NameOf(method)) return method;
  }
  return InvalidArgument("'{}' is unknown; use one of rtn, hqq, gptq, awq", text);
}

absl::StatusOr<int> ParseBits(const std::string& text) {
  if (text == "2" || text == "3" || text == "4" || text == "8") return text.front() - '0';
  return InvalidArgument("'{}' is not valid; give 2, 3, 4 or 8", text);
}

absl::StatusOr<int> ParseGroupSize(const std::string& text) {
  if (text == "-1") return kOneGroup;
  if (const absl::StatusOr<int> size = Between(1, kMaxFlagTokens)(text); size.ok()) return *size;
  return InvalidArgument("'{}' is not valid; give a size such as 64 or 128, or -1 for one group",
                         text);
}

void AddWindowFlag(CLI::App& command, std::optional<int>& tokens) {
  AddParsed(command, "--window-tokens", "N",
            fmt::format("The length of a window (default: {}, or the model's context if less)",
                        kDefaultWindowTokens),
            TokensFrom(2), Into(tokens));
}

}  // namespace

void AddQuantizeFlags(CLI::App& command, QuantizeFlags& flags) {
  QuantizeOptions& options = flags.options;
  AddModelArgument(command, flags.model.model, "A folder, weights file, hub id or hub address");
  AddBaseFlag(command, flags.model.base);
  StartGroup(command, "Output");
  AddText(command, "--out", "DIR", flags.out, "The folder to write");
  command.add_flag("--overwrite", options.target.overwrite,
                   "Replace the model in that folder, once the new one is verified");
  AddParsed(command, "--shard-size", "SIZE",
            fmt::format("The size of a weights file (default: {}GiB)", options.shard_bytes / kGiB),
            ParseByteSize, Into(options.shard_bytes));
  StartGroup(command, "Method");
  AddParsed(command, "--method", "METHOD",
            "rtn, hqq, gptq or awq (default: hqq, or awq with --calibration)", ParseMethod,
            Into(flags.method));
  AddParsed(command, "--bits", "BITS", "2, 3, 4 (default) or 8", ParseBits, Into(options.bits));
  AddParsed(command, "--group-size", "N",
            "Inputs that share a scale, or -1 for all (default: 128, or 64 for hqq, if it fits)",
            ParseGroupSize, Into(options.group_size));
  AddParsed(command, "--expert-bits", "BITS", "For routed experts (default: as --bits)", ParseBits,
            Into(options.expert_bits));
  AddParsed(command, "--expert-group-size", "N", "For routed experts (default: as --group-size)",
            ParseGroupSize, Into(options.expert_group_size));
  command.add_flag("--act-order", options.act_order, "gptq: take the most active inputs first");
  command.add_flag("--symmetric", flags.symmetric,
                   "rtn and gptq: centre every grid on zero (default at 4 and 8 bits)");
  command.add_flag("--asymmetric", flags.asymmetric,
                   "Give each group its own zero point (default otherwise)");
  AddParsed(command, "--damping", "SHARE",
            fmt::format("gptq: how much of its mean diagonal a Hessian gains (default: {})",
                        options.damping),
            Between(0.0, 1.0), Into(flags.damping));
  StartGroup(command, "Calibration");
  AddText(command, "--calibration", "FILE", flags.calibration,
          "gptq and awq: plain text, JSON or JSONL, like what the model will see");
  AddCount(command, "--calibration-windows", flags.calibration_windows, 1, 1 << 16,
           "The most windows to take from it");
  AddWindowFlag(command, flags.window_tokens);
  AddDeviceFlags(command, flags.model.device);
}

void AddPerplexityFlags(CLI::App& command, PerplexityFlags& flags) {
  StartGroup(command, "Scoring");
  AddText(command, "--text", "FILE", flags.text, "Plain text, JSON or JSONL to score");
  AddText(command, "--reference", "MODEL", flags.reference,
          "A model to compare with, such as the dense original");
  AddWindowFlag(command, flags.window_tokens);
  AddParsed(command, "--windows", "N", "Score only this many, from the start (default: all)",
            Between(1, kMaxFlagTokens), Into(flags.windows));
  command.add_flag("--json", flags.json, "Print JSON instead of text");
  AddModelFlags(command, flags.model);
}

}  // namespace spillway
