#pragma once

// Each function declares flags. Parsing then stores their values in its last arguments.

#include <CLI/CLI.hpp>
#include <string>

#include "server/cli/bench/bench_command.h"
#include "server/cli/chat/chat_command.h"
#include "server/cli/health/health_command.h"
#include "server/cli/perplexity/perplexity_command.h"
#include "server/cli/quantize/quantize_command.h"
#include "server/cli/serve/serve_command.h"
#include "server/cli/storage/storage_commands.h"

namespace spillway {

// The name of the option that takes a model without a flag.
inline constexpr const char* kBareModel = "MODEL";

// Shared by several commands.
void AddModelArgument(CLI::App& command, std::string& model, const std::string& help);
void AddBaseFlag(CLI::App& command, std::string& base);
void AddDeviceFlags(CLI::App& command, DeviceFlags& flags);
void AddModelFlags(CLI::App& command, ModelFlags& flags);
void AddTlsCaFlag(CLI::App& command, std::string& file);

void AddServeFlags(CLI::App& command, ServeFlags& flags);
void AddHealthFlags(CLI::App& command, HealthFlags& flags);
void AddChatFlags(CLI::App& command, ChatFlags& flags);
void AddPullFlags(CLI::App& command, ModelFlags& flags);
void AddListFlags(CLI::App& command, ListFlags& flags);
void AddRemoveFlags(CLI::App& command, RemoveFlags& flags);
void AddQuantizeFlags(CLI::App& command, QuantizeFlags& flags);
void AddPerplexityFlags(CLI::App& command, PerplexityFlags& flags);
void AddBenchFlags(CLI::App& command, BenchFlags& flags);
// These flags cannot be combined with any that were added to `bench` before them.
void AddWriteModelFlags(CLI::App& bench, RandomModelOptions& model, std::string& folder);

}  // namespace spillway
