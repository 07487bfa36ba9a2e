#pragma once

#include <filesystem>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/status.h"
#include "engine/text/reply/reply_syntax.h"
#include "engine/text/tokenizer/tokenizer.h"

namespace spillway {

// The JSON is ordered because templates print objects, and models expect the client's key order. It
// is only borrowed for the call. The caller must have checked the roles, since a role can spell a
// special token.
struct ChatInput {
  const nlohmann::ordered_json* messages = nullptr;  // an array; required
  const nlohmann::ordered_json* tools = nullptr;     // an array, JSON null or absent
  // An object of further variables, such as enable_thinking; JSON null or absent. They override
  // the special tokens, but not the other fields here.
  const nlohmann::ordered_json* kwargs = nullptr;
  bool add_generation_prompt = true;
  // Where an assistant's content has one of these texts, it counts as written by the template.
  std::span<const std::string_view> reply_markers;
};

struct TemplateSources {
  std::optional<std::string> plain;
  std::optional<std::string> with_tools;
};

// A model's Jinja chat template, rendered as transformers renders it. Immutable and cheap to copy;
// every method is safe on any thread.
class ChatTemplate {
 public:
  // Looks in chat_template.jinja, chat_template.json and tokenizer_config.json, in that order. The
  // error is NotFound if the model has no template, and InvalidArgument if its template cannot be
  // used. Both name --chat-template. A server can still run, and answer chat requests with the
  // error.
  static absl::StatusOr<ChatTemplate> Load(const std::filesystem::path& folder,
                                           const SpecialTokens& special_tokens);
  // The same, for a model whose templates are already in memory.
  static absl::StatusOr<ChatTemplate> FromSources(TemplateSources sources,
                                                  const SpecialTokens& special_tokens);
  // Reads the Jinja file that --chat-template names.
  static absl::StatusOr<ChatTemplate> LoadFile(const std::filesystem::path& file,
                                               const SpecialTokens& special_tokens);
  static absl::StatusOr<ChatTemplate> Parse(std::string source,
                                            const SpecialTokens& special_tokens);

  // The result is valid UTF-8, and should be encoded without adding special tokens. Every failure
  // is an InvalidArgument: the template's own raise_exception, input that it cannot handle, or a
  // limit on steps, depth or output.
  [[nodiscard]] absl::StatusOr<TracedText> RenderTraced(const ChatInput& input) const;
  // The same, for a caller that only reads the text.
  [[nodiscard]] absl::StatusOr<std::string> Render(const ChatInput& input) const;

  // The Jinja text that Render uses. Some models have a second template for requests with tools.
  [[nodiscard]] const std::string& source(bool with_tools = false) const;
  // How the model writes reasoning and tool calls, as far as its template shows.
  [[nodiscard]] const ReplySyntax& reply_syntax() const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts);

  std::shared_ptr<const Parts> parts_;
};

}  // namespace spillway
