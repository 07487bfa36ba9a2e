#pragma once

// Finds models on disk, and fetches them from a Hugging Face hub into its standard cache.
// Every function blocks, and may be called from several threads or processes at once.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace spillway {

class File;
struct GgufCheckpoint;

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

// The largest GGUF files of one model, in bytes, that the memory holds in each way.
struct GgufRoom {
  uint64_t resident = 0;   // on the device, beside the cache of an ordinary context
  uint64_t offloaded = 0;  // with the experts in RAM; 0 if there are none
  uint64_t barely = 0;     // with a short context, and any experts on disk
};

// The callbacks are optional, and run on the calling thread.
struct HubOptions {
  HubSettings settings = HubSettings::FromEnvironment();
  HubFiles files = HubFiles::kModel;
  bool headers_only = false;  // of a GGUF model that is not cached
  std::function<void(const DownloadProgress&)> on_progress;
  // One line for the user, such as a retry or a wait for another process.
  std::function<void(const std::string&)> on_notice;
  // Called before any weights are downloaded, with the folder, which has all other files by then,
  // and the size of the weights. An error ends the call.
  std::function<absl::Status(const std::filesystem::path&, uint64_t bytes)> check_before_weights;
  // The same for a GGUF model, whose tensors have no data yet.
  std::function<absl::Status(const GgufCheckpoint&)> check_gguf_headers;
  // Guides the choice among a repository's GGUF files, given any one of them. Without it, the usual
  // one is taken.
  std::function<absl::StatusOr<GgufRoom>(const GgufCheckpoint&)> measure_room;
  // Polled at least once a second. True ends the call with kCancelled; the next call resumes.
  std::function<bool()> cancelled;
};

// Options that report on stderr: bars on a terminal, and otherwise a line every few seconds.
HubOptions HubOptionsForConsole();

struct ResolvedModel {
  std::filesystem::path path;  // a folder or a file
  // Set if `headers_only` left the model on the hub. `path` is then only its name there.
  std::shared_ptr<const GgufCheckpoint> headers;
};

// Finds `model`, which is an existing file or folder, a hub id (`[org/]name[@revision][:tag]`) or a
// hub address. A cached model needs no network and no write access; any other is downloaded.
absl::StatusOr<ResolvedModel> ResolveModel(const std::string& model, const HubOptions& options);

// Keeps `spillway rm` from deleting a model in the cache while the result lives. For a model
// elsewhere, the result is null.
std::shared_ptr<const File> HoldIfCached(const std::filesystem::path& model,
                                         const HubSettings& settings);

// Brings the cached copy of a hub model up to date, and returns its folder or its first GGUF file.
absl::StatusOr<std::filesystem::path> PullModel(const std::string& id, const HubOptions& options);

}  // namespace spillway
