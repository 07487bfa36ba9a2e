#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "engine/experts/expert_options.h"
#include "server/cli/loading/open_device.h"

namespace spillway {

inline constexpr const char* kDefaultModel = "ibm-granite/granite-3.1-1b-a400m-instruct";
inline constexpr const char* kDefaultModelQuantization = "hqq:8";

// Empty strings are unset.
struct ModelFlags {
  std::string model;
  std::string base;
  std::string quantize;
  std::string chat_template;
  std::string served_name;
  DeviceFlags device;
  std::optional<size_t> memory_budget;
  std::optional<int> max_context;
  std::optional<size_t> prefix_cache_bytes;
  KvFormat kv_format = KvFormat::kF16;
  bool eight_bit_head = false;
  ExpertOptions experts;  // loading supplies the threads, the name and a missing folder
  std::vector<std::string> command_line;  // as typed, so that errors can suggest a fixed one
};

ModelFlags WithDefaultModel(ModelFlags flags);

// Returns `given`, or else the default, which is empty for a user without a home folder.
std::filesystem::path ExpertFolderOr(const std::filesystem::path& given);

int LoaderThreads(const ModelFlags& flags);

std::string QuotedForShell(const std::string& word);

// The command line with `flag` set to `value`, quoted for a shell. It hides the API key.
std::string CommandWith(const std::vector<std::string>& command_line, const std::string& flag,
                        const std::string& value);

}  // namespace spillway
