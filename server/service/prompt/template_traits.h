#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "engine/text/chat_template.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "server/service/prompt/template_workarounds.h"

namespace spillway {

// What a chat template needs and does, as learned by rendering short conversations with it.
struct TemplateTraits {
  Workarounds workarounds;
  Workarounds workarounds_with_tools;
  // The values of reasoning_effort that the template knows. Empty if any value may be passed on.
  std::vector<std::string_view> efforts;
  // Added tokens that the template writes around turns and calls, but that are not marked special.
  std::vector<int32_t> framing_tokens;
  // The reasoning markers that are not special tokens. A past answer may hold them as tokens.
  std::vector<std::string_view> reply_markers;
};

// Returns FailedPrecondition if the template leaves a user's message out, and InvalidArgument if it
// fails on one. The caller adds the remedy to the message.
absl::Status CheckTemplateShowsMessages(const ChatTemplate& chat_template);

TemplateTraits ProbeTemplate(const ChatTemplate& chat_template, const Tokenizer& tokenizer);

// Returns the known level that is nearest to `effort`, and the higher of two that are equally near.
// A value that is not a standard level is returned unchanged.
std::string_view NearestEffort(std::string_view effort, std::span<const std::string_view> known);

}  // namespace spillway
