#pragma once

#include <vector>

#include "engine/text/reply/reply_syntax.h"
#include "server/service/prompt/template_json.h"
#include "server/service/request.h"

namespace spillway {

// Checks a conversation's tools and its tool choice, and returns the template's `tools`. That is
// null if no tool may be called, since a model that sees tools would try to call them.
absl::StatusOr<TemplateJson> ToolsForTemplate(const Conversation& conversation, ToolStyle style,
                                              TemplateJsonReader& reader);

// Checks a conversation's messages, and puts them in the form that transformers gives to a
// template.
absl::StatusOr<TemplateJson> MessagesForTemplate(const std::vector<ChatMessage>& messages,
                                                 const ReplySyntax& syntax,
                                                 TemplateJsonReader& reader);

}  // namespace spillway
