#pragma once

// Finds models on disk, and fetches them from a Hugging Face hub into its standard cache.
// Every function blocks, and may be called from several threads or processes at once.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "absl/status/statusor.h"

namespace spillway {

struct HubSettings {
  std::string endpoint = "https://huggingface.co";
  std::filesystem::path cache;  // Empty if the environment names no cache and no home.
  std::string token;            // Sent to the endpoint's origin only.
  std::string ca_bundle;        // Empty for the system's certificates.
  bool offline = false;
  std::chrono::seconds stall_timeout{10};

  // Reads the variables that huggingface_hub reads, and its token file.
  static HubSettings FromEnvironment();
};

// One report about one file. A file's first report has the bytes that an earlier run left, and its
// last has `done == total`.
struct DownloadProgress {
  std::string file;
  uint64_t done = 0;
  uint64_t total = 0;
};

enum class HubFiles : uint8_t {
  kModel,     // Config, tokenizer, templates and one set of weights.
  kMetadata,  // The same without weights, as `--base` needs.
};

// The callbacks are optional, and run on the calling thread.
struct HubOptions {
  HubSettings settings = HubSettings::FromEnvironment();
  HubFiles files = HubFiles::kModel;
  std::function<void(const DownloadProgress&)> on_progress;
  // One line for the user, such as a retry or a wait for another process.
  std::function<void(const std::string&)> on_notice;
  // Called before any weights are downloaded, with the folder, which has all other files by then,
  // and the size of the weights. An error ends the call.
  std::function<absl::Status(const std::filesystem::path&, uint64_t bytes)> check_before_weights;
  // Polled at least once a second. True ends the call with kCancelled; the next call resumes.
  std::function<bool()> cancelled;
};

// Options that report on stderr: bars on a terminal, and otherwise a line every few seconds.
HubOptions HubOptionsForConsole();

// The local path of `model`, which is an existing file or folder, or a hub id:
// `org/name[@revision]` or `name[@revision]`. A cached model needs no network and no write access;
// any other is downloaded.
absl::StatusOr<std::filesystem::path> ResolveModel(const std::string& model,
                                                   const HubOptions& options);

// Brings the cached copy of a hub id up to date, and returns its folder.
absl::StatusOr<std::filesystem::path> PullModel(const std::string& id, const HubOptions& options);

}  // namespace spillway
