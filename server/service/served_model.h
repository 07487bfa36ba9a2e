#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "engine/checkpoint/gguf/gguf_header.h"
#include "engine/models/generation_defaults.h"
#include "engine/text/chat_template.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "server/service/prompt/infill.h"
#include "server/service/prompt/template_traits.h"
#include "server/service/server_defaults.h"

namespace spillway {

// All that the service knows of a model besides its weights. It keeps no file open.
struct ServedModel {
  std::string name;
  bool name_required = false;  // whether requests for any other name are refused
  std::shared_ptr<const Tokenizer> tokenizer;
  // If this holds an error, chat requests fail with it.
  absl::StatusOr<ChatTemplate> chat_template = absl::NotFoundError("no chat template");
  TemplateTraits template_traits;
  std::optional<InfillTokens> infill;
  GenerationDefaults defaults;
  ServerDefaults server_defaults;
  std::optional<int> max_output_tokens;  // for each choice, whatever a request asks for
  size_t longest_token_bytes = 1;
  std::string device;  // its name, for the metrics

  // Service::Start sets these.
  int max_context = 0;
  int vocab_size = 0;
  bool keeps_snapshots = false;  // of recurrent states, in the prefix cache
  int64_t created = 0;           // Unix time
};

struct ServedModelOptions {
  std::filesystem::path folder;      // holds the tokenizer and the template
  const GgufHeader* gguf = nullptr;  // if set, it holds them in place of `folder`
  std::filesystem::path base;        // holds whichever of them `folder` lacks; may be empty
  std::string name;
  bool name_required = false;
  std::optional<std::filesystem::path> chat_template_file;
  GenerationDefaults defaults;
};

// A model whose own template is missing or unusable still loads, but a bad `chat_template_file` is
// an error.
absl::StatusOr<ServedModel> LoadServedModel(const ServedModelOptions& options);

// Returns a token's name in log-probabilities: its text, or "bytes:\xe2\x82" if it is part of a
// character.
std::string TokenLabel(const Tokenizer& tokenizer, int32_t id);

}  // namespace spillway
