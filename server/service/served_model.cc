#include "server/service/served_model.h"

#include <algorithm>

#include "engine/text/tokenizer/gguf_tokenizer.h"

namespace spillway {

absl::StatusOr<ServedModel> LoadServedModel(const ServedModelOptions& options) {
  ServedModel model{
      .name = options.name, .name_required = options.name_required, .defaults = options.defaults};
  const auto needs_base = [&](const absl::Status& status) {
    return absl::IsNotFound(status) && !options.base.empty();
  };
  auto loaded =
      options.gguf != nullptr ? LoadGgufTokenizer(*options.gguf) : Tokenizer::Load(options.folder);
  if (needs_base(loaded.status())) loaded = Tokenizer::Load(options.base);
  SPILLWAY_ASSIGN_OR_RETURN(model.tokenizer, std::move(loaded));
  const Tokenizer& tokenizer = *model.tokenizer;
  for (int32_t id = 0; id < tokenizer.vocab_size(); ++id) {
    model.longest_token_bytes =
        std::max(model.longest_token_bytes, tokenizer.TokenBytes(id).size());
  }
  model.infill = FindInfillTokens(tokenizer, options.gguf);

  if (options.chat_template_file) {
    model.chat_template =
        ChatTemplate::LoadFile(*options.chat_template_file, tokenizer.special_tokens());
    SPILLWAY_RETURN_IF_ERROR(model.chat_template.status());
    if (const absl::Status fault = CheckTemplateShowsMessages(*model.chat_template); !fault.ok()) {
      return InvalidArgument("--chat-template {}: {}; give a Jinja file that writes `messages`",
                             options.chat_template_file->string(), MessageOf(fault));
    }
  } else {
    model.chat_template = options.gguf != nullptr
                              ? LoadGgufChatTemplate(*options.gguf, tokenizer.special_tokens())
                              : ChatTemplate::Load(options.folder, tokenizer.special_tokens());
    if (needs_base(model.chat_template.status())) {
      model.chat_template = ChatTemplate::Load(options.base, tokenizer.special_tokens());
    }
    // A template that fails on a plain message may still serve a client who knows its variables.
    const absl::Status fault = model.chat_template.ok()
                                   ? CheckTemplateShowsMessages(*model.chat_template)
                                   : absl::OkStatus();
    if (absl::IsFailedPrecondition(fault)) {
      model.chat_template =
          InvalidArgument("{}; give another with --chat-template", MessageOf(fault));
    }
  }
  if (model.chat_template.ok()) {
    model.template_traits = ProbeTemplate(*model.chat_template, tokenizer);
  }

  // Fine-tunes often change the tokenizer's end token and leave the base model's configuration.
  std::vector<int32_t>& eos_tokens = model.defaults.eos_token_ids;
  const std::optional<int32_t> eos = tokenizer.eos_id();
  if (eos && std::ranges::find(eos_tokens, *eos) == eos_tokens.end()) eos_tokens.push_back(*eos);
  return model;
}

std::string TokenLabel(const Tokenizer& tokenizer, int32_t id) {
  const std::string_view bytes = tokenizer.TokenBytes(id);
  std::string label = tokenizer.TokenText(id);
  if (label == bytes) return label;
  label = "bytes:";
  for (const char byte : bytes) label += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return label;
}

}  // namespace spillway
