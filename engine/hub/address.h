#pragma once

// Reads what people copy from a browser, from Ollama's commands and from huggingface_hub's.

#include <string_view>

#include "absl/status/statusor.h"
#include "engine/hub/names.h"

namespace spillway {

// Whether the text starts with a scheme, or with one of the hub's host names.
bool IsWebAddress(std::string_view text);

// Reads the address of a model's page, of one of its files or folders, or an hf:// address. A GGUF
// file or a folder becomes the tag. Addresses at `endpoint` count as the hub's. Nothing is fetched.
absl::StatusOr<RepoId> ParseHubAddress(std::string_view address, std::string_view endpoint);

// Reads an address or an id.
absl::StatusOr<RepoId> ParseHubModel(std::string_view text, std::string_view endpoint);

}  // namespace spillway
