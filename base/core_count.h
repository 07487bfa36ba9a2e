#pragma once

#include <filesystem>
#include <span>

namespace spillway {

// One thread for each physical core that this process may run on, except very slow ones, within its
// control group's quota.
int DefaultThreadCount();

// DefaultThreadCount for a process that may run on these CPUs. `root` stands for "/", so that tests
// can supply the files.
int UsefulCores(std::span<const int> cpus, const std::filesystem::path& root);

}  // namespace spillway
