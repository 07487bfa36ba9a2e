// Lets the parity tests drive the text layer. Reads one JSON request a line, and answers each
// with a line: {"result": ...} or {"error": "..."}.
//
//   {"load": folder or .gguf}                         the vocabulary's size
//   {"encode": text, "special": bool}                 ids
//   {"chat": messages}                                ids of the model's own template
//   {"generation": null}                              a GGUF file's generation config
//   {"decode": ids, "special": bool}                  text
//   {"render": source or null, "messages", "tools", "kwargs", "add_generation_prompt"}
//                                                     text; null takes the folder's template
//   {"style": source}                                 the template's ToolStyle, as a number

#include <iostream>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>

#include "engine/text/chat_template.h"
#include "engine/text/text_file.h"
#include "engine/text/tokenizer/gguf_tokenizer.h"
#include "engine/text/tokenizer/tokenizer.h"

namespace spillway {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
Json Answer(const absl::StatusOr<T>& result) {
  return result.ok() ? Json{{"result", *result}} : Json{{"error", MessageOf(result.status())}};
}

class Probe {
 public:
  Json Handle(const Json& request) {
    if (request.contains("load")) return Answer(Load(request.at("load")));
    if (request.contains("render")) return Answer(Render(request));
    if (request.contains("style")) return Answer(Style(request.at("style")));
    SPILLWAY_CHECK(tokenizer_ != nullptr);
    if (request.contains("chat")) return Answer(EncodeChat(request.at("chat")));
    if (request.contains("generation")) return {{"result", GgufGenerationConfig(header_.value())}};
    const bool special = request.at("special");
    if (request.contains("encode")) {
      return Answer(tokenizer_->Encode(request.at("encode").get<std::string>(), special));
    }
    const auto ids = request.at("decode").get<std::vector<int32_t>>();
    return {{"result", tokenizer_->Decode(ids, !special)}};
  }

 private:
  absl::StatusOr<int> Load(const Json& folder) {
    folder_ = folder.get<std::string>();
    header_.reset();
    if (folder_.extension() == ".gguf") {
      SPILLWAY_ASSIGN_OR_RETURN(const std::string bytes, ReadTextFile(folder_));
      SPILLWAY_ASSIGN_OR_RETURN(header_, ParseGgufHeader(std::as_bytes(std::span(bytes))));
      SPILLWAY_CHECK(header_.has_value());
    }
    SPILLWAY_ASSIGN_OR_RETURN(tokenizer_,
                              header_ ? LoadGgufTokenizer(*header_) : Tokenizer::Load(folder_));
    return tokenizer_->vocab_size();
  }

  [[nodiscard]] absl::StatusOr<ChatTemplate> OwnTemplate(const SpecialTokens& tokens) const {
    return header_ ? LoadGgufChatTemplate(*header_, tokens) : ChatTemplate::Load(folder_, tokens);
  }

  [[nodiscard]] absl::StatusOr<std::vector<int32_t>> EncodeChat(const Json& messages) const {
    SPILLWAY_ASSIGN_OR_RETURN(const auto chat, OwnTemplate(tokenizer_->special_tokens()));
    SPILLWAY_ASSIGN_OR_RETURN(const auto text, chat.RenderTraced({.messages = &messages}));
    return tokenizer_->EncodeChat(text, {}, std::nullopt);
  }

  [[nodiscard]] absl::StatusOr<std::string> Render(const Json& request) const {
    const SpecialTokens tokens = tokenizer_ ? tokenizer_->special_tokens() : SpecialTokens();
    const Json& source = request.at("render");
    const auto chat = source.is_null() ? OwnTemplate(tokens)
                                       : ChatTemplate::Parse(source.get<std::string>(), tokens);
    if (!chat.ok()) return chat.status();
    return chat->Render({.messages = &request.at("messages"),
                         .tools = &request.at("tools"),
                         .kwargs = &request.at("kwargs"),
                         .add_generation_prompt = request.at("add_generation_prompt")});
  }

  static absl::StatusOr<int> Style(const Json& source) {
    const SpecialTokens tokens = {{"bos_token", "<s>"}, {"eos_token", "</s>"}};
    SPILLWAY_ASSIGN_OR_RETURN(const auto chat,
                              ChatTemplate::Parse(source.get<std::string>(), tokens));
    return static_cast<int>(chat.reply_syntax().tools.style);
  }

  std::filesystem::path folder_;
  std::optional<GgufHeader> header_;
  std::unique_ptr<Tokenizer> tokenizer_;
};

}  // namespace
}  // namespace spillway

int main() try {
  std::ios::sync_with_stdio(false);
  spillway::Probe probe;
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << probe.Handle(spillway::Json::parse(line)).dump() << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "text_probe: " << error.what() << '\n';
  return 1;
}
