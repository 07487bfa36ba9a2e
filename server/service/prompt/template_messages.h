#pragma once

#include <vector>

#include "engine/text/reply/reply_syntax.h"
#include "server/service/prompt/template_json.h"
#include "server/service/request.h"

namespace spillway {

// Checks a conversation's messages, and puts them in the form that transformers gives to a
// template.
absl::StatusOr<TemplateJson> MessagesForTemplate(const std::vector<ChatMessage>& messages,
                                                 const ReplySyntax& syntax,
                                                 TemplateJsonReader& reader);

}  // namespace spillway
