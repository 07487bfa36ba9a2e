#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/text/chat_template.h"
#include "engine/text/tokenizer/tokenizer.h"
#include "server/service/prompt/template_repairs.h"

namespace spillway {

// What a chat template needs and does, as learned by rendering short conversations with it.
struct TemplateTraits {
  Repairs repairs;
  Repairs repairs_with_tools;
  // The values of reasoning_effort that it knows. Empty if any may be passed on.
  std::vector<std::string_view> efforts;
  // Added tokens that it writes around turns and calls, although they are not marked special.
  std::vector<int32_t> framing_tokens;
  // The markers of reasoning, unless they are special. A past answer may hold them as tokens.
  std::vector<std::string_view> reply_markers;
};

// FailedPrecondition if the template leaves a user's message out, and InvalidArgument if it fails
// on one. The error has no remedy.
absl::Status CheckTemplateShowsMessages(const ChatTemplate& chat_template);

TemplateTraits ProbeTemplate(const ChatTemplate& chat_template, const Tokenizer& tokenizer);

}  // namespace spillway
