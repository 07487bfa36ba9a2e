#pragma once

// What Linux lets this process use. `root` stands for "/", so that tests can supply the files.

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>

namespace spillway {

// Bytes that can be taken without swapping or passing a control group's limit.
size_t AvailableHostMemory(const std::filesystem::path& root = "/");

// The part of the available memory that a default budget may take. The rest is left for the system.
size_t UsableHostMemory();

size_t TotalHostMemory();
// The same, but at most a control group's limit.
size_t HostMemoryLimit(const std::filesystem::path& root = "/");

// The tightest control group quota, in cores.
std::optional<double> CpuQuota(const std::filesystem::path& root = "/");

// One thread for each physical core that this process may run on, except very slow ones, within its
// control group's quota.
int DefaultThreadCount();

// DefaultThreadCount for a process that may run on these CPUs.
int UsefulCores(std::span<const int> cpus, const std::filesystem::path& root);

}  // namespace spillway
