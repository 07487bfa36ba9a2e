#include "server/cli/loading/model_flags.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/host_limits.h"

namespace spillway {

std::string QuotedForShell(const std::string& word) {
  const auto is_plain = [](char letter) {
    return absl::ascii_isalnum(letter) ||
           std::string_view("-_./:=@,+").find(letter) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  return "'" + absl::StrReplaceAll(word, {{"'", "'\\''"}}) + "'";
}

ModelFlags WithDefaultModel(ModelFlags flags) {
  if (!flags.model.empty()) return flags;
  flags.model = kDefaultModel;
  if (flags.quantize.empty()) flags.quantize = kDefaultModelQuantization;
  return flags;
}

std::filesystem::path ExpertFolderOr(const std::filesystem::path& given) {
  if (!given.empty()) return given;
  for (const auto& [variable, rest] : {std::pair("XDG_CACHE_HOME", "spillway/experts"),
                                       std::pair("HOME", ".cache/spillway/experts")}) {
    const char* base = std::getenv(variable);
    if (base != nullptr && *base != '\0') return std::filesystem::path(base) / rest;
  }
  return {};
}

int LoaderThreads(const ModelFlags& flags) {
  return flags.device.threads > 0 ? flags.device.threads : DefaultThreadCount();
}

std::string CommandWith(const std::vector<std::string>& command_line, const std::string& flag,
                        const std::string& value) {
  std::string command;
  for (size_t i = 0; i < command_line.size(); ++i) {
    const std::string& word = command_line[i];
    const std::string name = word.substr(0, word.find('='));
    if (name != flag && name != "--api-key") {
      command += QuotedForShell(word) + " ";
      continue;
    }
    if (name == word) ++i;  // its value is the next word
    if (name != flag) command += name + " KEY ";
  }
  return command + flag + " " + QuotedForShell(value);
}

}  // namespace spillway
