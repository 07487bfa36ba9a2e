#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace spillway {

// The help of the command that `app` has parsed, or else the list of commands. Each command has a
// row in help.cc.
std::string Help(const CLI::App& app);

}  // namespace spillway
